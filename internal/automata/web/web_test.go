package web

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
	"github.com/cqct/cqct/internal/testbed/browser"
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

// write replaces a file at one stroke, so that a page which polls never sees half of it.
func write(t *testing.T, path, text string) {
	check(t, os.WriteFile(path+".new", []byte(text), 0o644))
	check(t, os.Rename(path+".new", path))
}

// serve serves find.ap on input, in a new working directory, and returns the server's address.
func serve(t *testing.T, program, input string) string {
	t.Chdir(t.TempDir())
	write(t, "find.ap", program)
	write(t, "input", input)
	source := Source{[]string{"find.ap"}, func() (*automata.Program, error) { return debugger.Load("find.ap", nil, func(string) {}) }}
	p, err := source.Load()
	check(t, err)
	s, err := debugger.Open(p, "input")
	check(t, err)
	h := newHandler(s, source, "secret")
	server := httptest.NewServer(h)
	t.Cleanup(func() {
		server.Close()
		check(t, h.session.Close())
	})
	return server.URL
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestToken(t *testing.T) {
	url := serve(t, program, "x")
	for path, want := range map[string]int{"/": 403, "/guess/": 403, "/guess/api": 403, "/secret/": 200, "/secret": 200, "/secret/web.go": 404} {
		response, err := http.Get(url + path)
		check(t, err)
		if check(t, response.Body.Close()); response.StatusCode != want {
			t.Errorf("%s: status %d, want %d", path, response.StatusCode, want)
		}
	}
}

func TestHost(t *testing.T) {
	url := serve(t, program, "x")
	for host, want := range map[string]int{"localhost:8000": 200, "LOCALHOST": 200, "[::1]:1": 200, "127.0.0.1": 200, "example.com": 403, "localhost.example.com:80": 403, "10.0.0.1:80": 403} {
		request, err := http.NewRequest(http.MethodGet, url+"/secret/", nil)
		check(t, err)
		request.Host = host
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		check(t, response.Body.Close())
		if response.StatusCode != want {
			t.Errorf("%s: status %d, want %d", host, response.StatusCode, want)
		}
	}
}

// A tab is the debugger's page. Each action waits for it to settle, and then for texts in the elements that selectors find.
type tab struct{ *browser.Page }

func (p tab) settle(wants ...string) {
	p.Await("document.body.ariaBusy", "false")
	p.Shows(wants...)
	// A pane that has changed its size is filled again at the next frame, which would take the next click's element away.
	p.Eval(`(document.body.dataset.painted = "no", requestAnimationFrame(() => requestAnimationFrame(() => document.body.dataset.painted = "yes")))`)
	p.Await("document.body.dataset.painted", "yes")
	p.Await("document.body.ariaBusy", "false")
}

func (p tab) open(url string, wants ...string) {
	p.Open(url + "/secret/")
	p.settle(wants...)
}

func (p tab) click(selector string, wants ...string) {
	p.Click(selector)
	p.settle(wants...)
}

func (p tab) press(keys string, wants ...string) {
	p.Press(keys)
	p.settle(wants...)
}

// enter replaces the text of a field, and submits it.
func (p tab) enter(selector, text string, wants ...string) {
	p.Click(selector)
	p.Eval("document.activeElement.select()")
	p.press(browser.Backspace+text+browser.Enter, wants...)
}

func TestChromium(t *testing.T) {
	page := browser.Chromium(t)
	for _, part := range []struct {
		name string
		run  func(*testing.T, tab)
	}{{"main", mainPath}, {"whynot", whyNot}, {"reload", reloading}, {"details", details}} {
		t.Run(part.name, func(t *testing.T) { part.run(t, tab{page.In(t)}) })
	}
}

func TestFirefox(t *testing.T) { mainPath(t, tab{browser.Firefox(t)}) }

// mainPath debugs the program on 100 MB, nearly all of it a hole.
func mainPath(t *testing.T, p tab) {
	url := serve(t, program, "a <b>bold</b> needle in a haystack; need we say more?\n")
	f, err := os.OpenFile("input", os.O_WRONLY, 0)
	check(t, err)
	_, err = f.WriteAt([]byte("one last needle\n"), 100_000_000-16)
	check(t, err)
	check(t, f.Close())

	p.open(url, "#status => Before the first byte", "#source => <img src=x", "#input .text.report => >|d|e|d", "#source img, #input b => ")
	p.click("#next", "#offset => 0")
	p.click("#next-report", "#offset => 4", "#status => Report find.ap:6", `#threads => word = "<b>"`, "#counters => seen = 1")
	p.click("#source .line:nth-child(4) .number", "#breakpoints => find.ap:4", ".line.stops => c == input()")
	p.press("c", "#offset => 9", "#status => Breakpoint 1")
	p.click("#breakpoints button", ".line.stops => ")
	p.enter("#where", "4 if nonsense", "#status.error => nonsense is not in scope", "#where => 4 if nonsense")
	p.enter("#where", "4 if c == 'd'", "#breakpoints => 4 if c == 'd'", "#where => ")
	p.click("#continue", "#offset => 17", "#threads h3 => 4c == input();|6report;", `#threads => word = "needle"`, ".line.read => 2 threads")
	p.press("b", "#input .hex.break => 64")
	p.press("w", `#explanation => 14: "n" find.ap:4`)
	p.Shoot("report")
	p.press(browser.Left, "#offset => 16", "#counters => seen = 1", "#explanation => ")
	p.click(`[data-offset="26"]`, "#offset => 26")
	p.press("w", "#explanation => wanted")
	p.click("#end", "#offset => 99999999", "#status => End of input", "#counters => seen = 6")
	p.press("R", "#offset => 99999998", "#input .text.here => e")
	p.press("C", "#offset => 99999996")
	p.press("g"+browser.Backspace+"0x2faf080"+browser.Enter, "#offset => 50000000")
	p.press(browser.Home, "#offset => -1", "#input .address => 0|16|32")
}

// greeting returns a program that matches "Hello " at line 3, and a word far below, at line 64.
func greeting(word, ending string) string {
	const text = `network() {
  whenever (ALL_INPUT == input()) {
    foreach (char c : "Hello ") c == input();%s
    foreach (char c : %q) c == input();
    %s
  }
}`
	return fmt.Sprintf(text, strings.Repeat("\n", 60), word, ending)
}

func whyNot(t *testing.T, p tab) {
	const inView = `(line => line.top >= pane.top && line.bottom <= pane.bottom + 1)(document.querySelector(".line.named").getBoundingClientRect())`
	const namedInView = `(pane => ` + inView + `)(document.getElementById("source").getBoundingClientRect())`
	p.open(serve(t, greeting("wordl", "report;"), "> Help, Hello world"+strings.Repeat(".", 1000)), "#problems => ")
	p.click("#end", "#why => Why no report?")
	p.click("#why", "#explanation .sentence.named => 17: find.ap:64 wanted 'd' but got 'l'", ".line.named => wordl")
	p.Await(namedInView, "true")
	p.Shoot("named")
	p.click("#explanation .sentence:not(.named)", "#offset => 5", ".line.named => Hello")
	p.Await(namedInView, "true")
	p.click("#explanation .sentence", "#offset => 17", ".line.named => wordl")
	p.Await(namedInView, "true")

	write(t, "find.ap", greeting("world", "5 > 5; report;"))
	p.settle("#problems => find.ap:65: this line is always false", "#problems => can never report", "#explanation => ")
	p.click("#why", "#explanation .named => always false", ".line.named => 5 > 5")
	p.Shoot("false")
}

func reloading(t *testing.T, p tab) {
	p.open(serve(t, greeting("world", "report;"), "> Hello world"), "#input .text.report => d")
	p.enter("#where", "64 if c == 'r'", "#breakpoints => find.ap:64")
	p.enter("#where", "@12", "#breakpoints => @12")
	p.click("#continue", "#offset => 10")

	edited := "// a new line\n" + greeting("word", "report;")
	write(t, "find.ap", edited)
	p.settle("#source => a new line", "#status => Reloaded", "#input .text.report => ", "#breakpoints => find.ap:65 if c == 'r'", `.line.stops => "word"`, "#offset => 10")

	check(t, os.WriteFile("input", []byte("Oh, Hello word"), 0o644))
	p.settle("#size => of 14 bytes", "#input .text => O|h", `.text.report[data-offset="13"] => d`)
	p.click("#continue", "#offset => 12", "#status => Breakpoint 1 · Breakpoint 2")

	write(t, "find.ap", "network( {")
	p.settle("#problems => last version that compiled", "#source => a new line")
	write(t, "input", "x")
	p.settle("#offset => 0", "#breakpoints => @12 is idle")
	p.Await(`document.getElementById("size").textContent`, "of 1 byte")
	p.Shoot("broken")

	write(t, "find.ap", edited)
	write(t, "input", "> Hello word, and more")
	p.settle("#problems => ", "#size => 22 bytes", "#breakpoints .faint => ", "#input .text.break => ,")
}

func details(t *testing.T, p tab) {
	url := serve(t, "network() { whenever (ALL_INPUT == input()) some (int i : Integer.range(0, 300)) {\n'a' == input();\n'b' == input(); report; } }", "xxaab")
	p.open(url)
	p.enter("#offset", "2", ".line.read => 300 threads", "#alive => the first 200 of 301")
	p.enter("#offset", "", "#offset => 2")
	p.DoubleClick("#source .line:nth-child(2) .number")
	p.settle("#breakpoints => find.ap:2")
	p.Await(`document.querySelectorAll(".breakpoint").length`, "1")

	response, err := http.Post(url+"/secret/api", "application/json", strings.NewReader(`{"op": "seek", "n": 3}`))
	check(t, err)
	check(t, response.Body.Close())
	p.settle("#status => another tab", "#offset => 3")

	for _, width := range []int{1020, 600, 800} {
		p.Resize(width, 860)
		p.Await(`[...document.querySelectorAll("button, form input")].filter(e => e.getBoundingClientRect().right > innerWidth).length`, "0")
	}
	p.Shoot("narrow")
}
