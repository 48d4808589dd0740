package profile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/cqct/cqct/internal/testbed"
)

const hostile = `</script><img src=x onerror="document.title='run'">$DATA`

func example() *Profile {
	p := New("<b>app</b>", "cpu")
	for stack, samples := range map[string]int64{"burn|shallow|main": 50, "burn|compare|qsort|main": 30, "burn|deep|deep|main": 15, hostile + "|main": 5} {
		var frames []int
		for name := range strings.SplitSeq(stack, "|") {
			frames = append(frames, p.frame(Frame{Function: name, Inlined: name == "compare"}))
		}
		p.add(frames, samples, samples*1e6)
	}
	return p
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPprof(t *testing.T) {
	t.Parallel()
	f, err := os.Create(filepath.Join(t.TempDir(), "p.pb.gz"))
	check(t, err)
	check(t, errors.Join(example().WritePprof(f), f.Close()))
	out := testbed.Run(t, "", "go", "tool", "pprof", "-top", f.Name())
	for _, want := range []string{`95ms 95.00% .* burn`, `15ms 15.00%  deep`, `30.00%  compare \(inline\)`} {
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("pprof's table lacks %s:\n%s", want, out)
		}
	}
}

// TestFlame drives the page in Chromium.
func TestFlame(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "chromium")
	f, err := os.Create(filepath.Join(t.TempDir(), "flame.html"))
	check(t, err)
	check(t, errors.Join(example().WriteFlame(f), f.Close()))
	path, _ := exec.LookPath("chromium")
	ctx, cancel := chromedp.NewExecAllocator(t.Context(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(time.Minute))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	expect := func(code, want string) {
		t.Helper()
		if got, err := chromedp.Run(ctx, chromedp.Evaluate[string](code)); err != nil || got != want {
			t.Errorf("%s is %q, want %q: %v", code, got, want, err)
		}
	}
	width := func(name string) string {
		return fmt.Sprintf(`[...document.querySelectorAll("#graph button")].filter(b => b.textContent == %q).map(b => b.style.width).join()`, name)
	}
	check(t, chromedp.Do(ctx, chromedp.Navigate("file://"+f.Name()), chromedp.WaitReady(chromedp.CSS("#graph button"))))
	expect(width(hostile), "5%")
	expect(`document.title + document.querySelectorAll("img, b").length`, "<b>app</b>: 100 samples, 0.100 s of CPU time0")
	check(t, chromedp.Do(ctx, chromedp.Click(chromedp.CSS(`#graph button[title$=qsort]`))))
	expect(width("burn"), "100%")
	check(t, chromedp.Do(ctx, chromedp.Click(chromedp.CSS("#reset")), chromedp.SendKeys(chromedp.CSS("#search"), "DEEP")))
	expect(width("shallow"), "50%")
	expect(`document.getElementById("matched").textContent + document.querySelectorAll(".match").length`, "15.0% matched2")
}
