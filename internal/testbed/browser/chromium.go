package browser

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/cqct/cqct/internal/testbed"
)

// Chromium starts that browser for the length of a test.
func Chromium(t *testing.T) *Page {
	testbed.Need(t, "chromium")
	path, _ := exec.LookPath("chromium")
	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WindowSize(1280, 860), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(patience))...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	return &Page{t, chromium{ctx}}
}

type chromium struct{ tab context.Context }

func (c chromium) open(url string) error { return chromedp.Do(c.tab, chromedp.Navigate(url)) }

func (c chromium) eval(expression string) (string, error) {
	return chromedp.Run(c.tab, chromedp.Evaluate[string](expression))
}

func (c chromium) click(x, y, times int) error {
	for n := range times {
		if err := chromedp.Do(c.tab, chromedp.MouseClickXY(float64(x), float64(y), chromedp.ClickCount(n+1))); err != nil {
			return err
		}
	}
	return nil
}

func (c chromium) press(keys string) error {
	keys = strings.NewReplacer(Backspace, kb.Backspace, Enter, kb.Enter, Escape, kb.Escape, Home, kb.Home, Left, kb.ArrowLeft).Replace(keys)
	return chromedp.Do(c.tab, chromedp.KeyEvent(keys))
}

func (c chromium) resize(width, height int) error {
	return chromedp.Do(c.tab, chromedp.EmulateViewport(int64(width), int64(height)))
}

func (c chromium) screenshot() ([]byte, error) {
	return chromedp.Run(c.tab, chromedp.CaptureScreenshot())
}
