package web

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/testbed"
)

const program = `// <img src=x onerror="document.title='run'"> stays text
macro find(String word, Counter seen) {
  foreach (char c : word)
    c == input();
  seen.count();
  report;
}

network() {
  Counter seen;
  String[] words = {"needle", "need", "<b>"};
  whenever (ALL_INPUT == input())
    some (String w : words)
      find(w, seen);
}
`

// serve serves the program on 100 MB, nearly all of it a hole.
func serve(t *testing.T) string {
	t.Chdir(t.TempDir())
	f, err := os.Create("input")
	check(t, err)
	_, err = f.WriteString("a <b>bold</b> needle in a haystack; need we say more?\n")
	check(t, err)
	_, err = f.WriteAt([]byte("one last needle\n"), 100_000_000-16)
	check(t, err)
	check(t, f.Close())
	check(t, os.WriteFile("find.ap", []byte(program), 0o644))
	p, err := debugger.Load("find.ap", nil, func(string) {})
	check(t, err)
	s, err := debugger.Open(p, "input")
	check(t, err)
	server := httptest.NewServer(&handler{session: s, token: "secret"})
	t.Cleanup(func() { server.Close(); check(t, s.Close()) })
	return server.URL
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestToken(t *testing.T) {
	url := serve(t)
	for path, want := range map[string]int{"/": 403, "/guess/": 403, "/guess/api": 403, "/secret/": 200, "/secret": 200, "/secret/web.go": 404} {
		response, err := http.Get(url + path)
		check(t, err)
		if check(t, response.Body.Close()); response.StatusCode != want {
			t.Errorf("%s: status %d, want %d", path, response.StatusCode, want)
		}
	}
}

type step = chromedp.Action[chromedp.Void]

// TestPage drives the page in Chromium. It leaves screenshots in $CQCT_SCREENSHOTS, if that is set.
func TestPage(t *testing.T) {
	testbed.Need(t, "chromium")
	path, _ := exec.LookPath("chromium")
	ctx, cancel := chromedp.NewExecAllocator(t.Context(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WindowSize(1280, 860), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(time.Minute))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()

	// then does something, waits for the page to settle, and then for texts in the elements that selectors find.
	then := func(action step, wants ...string) {
		t.Helper()
		check(t, chromedp.Do(ctx, action, chromedp.WaitReady(chromedp.CSS(`body[aria-busy="false"]`))))
		for _, want := range wants {
			selector, text, _ := strings.Cut(want, " => ")
			read := chromedp.Evaluate[string](fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.type == "text" ? e.value : e.textContent).join("|")`, selector))
			for last := ""; ; time.Sleep(10 * time.Millisecond) {
				got, err := chromedp.Run(ctx, read)
				if err != nil {
					t.Fatalf("%s holds %q, want %q: %v", selector, last, text, err)
				}
				if last = got; strings.Contains(got, text) && (text != "" || got == "") {
					break
				}
			}
		}
	}
	click := func(selector string) step {
		return chromedp.Click(chromedp.CSS(selector))
	}
	enter := func(selector, text string) step { return chromedp.SendKeys(chromedp.CSS(selector), text+kb.Enter) }
	shoot := func(name string) {
		if dir := os.Getenv("CQCT_SCREENSHOTS"); dir != "" {
			png, err := chromedp.Run(ctx, chromedp.CaptureScreenshot())
			check(t, err)
			check(t, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o644))
		}
	}
	key := chromedp.KeyEvent

	then(chromedp.Navigate(serve(t)+"/secret/"), "#status => Before the first byte", "#source => <img src=x", "#input .text.report => >|d|e|d", "#source img, #input b => ")
	then(click("#next"), "#offset => 0")
	then(click("#next-report"), "#offset => 4", "#status => Report find.ap:6", `#threads => word = "<b>"`, "#counters => seen = 1")
	then(click("#source .line:nth-child(4) .number"), "#breakpoints => find.ap:4", ".line.stops => c == input()")
	then(key("c"), "#offset => 9", "#status => Breakpoint 1")
	then(click("#breakpoints button"), ".line.stops => ")
	then(enter("#where", "4 if nonsense"), "#status.error => nonsense is not in scope")
	then(enter("#where", "4 if c == 'd'"), "#breakpoints => 4 if c == 'd'")
	then(click("#continue"), "#offset => 17", "#threads h3 => 4c == input();|6report;", `#threads => word = "needle"`, ".line.read => 2 threads")
	then(key("b"), "#input .hex.break => 64")
	then(key("w"), `#explanation => 14: "n" find.ap:4`)
	shoot("report")
	then(key(kb.ArrowLeft), "#offset => 16", "#counters => seen = 1")
	then(click(`[data-offset="26"]`), "#offset => 26")
	then(key("w"), "#explanation => wanted")
	then(click("#end"), "#offset => 99999999", "#status => End of input", "#counters => seen = 6")
	then(key("R"), "#offset => 99999998", "#input .text.here => e")
	shoot("end")
	then(key("C"), "#offset => 99999996")
	then(chromedp.Steps(key("g"), key(kb.Backspace+"0x2faf080"+kb.Enter)), "#offset => 50000000")
	then(key(kb.Home), "#offset => -1", "#input .address => 0|16|32")
}
