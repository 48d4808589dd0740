// Package browser drives pages in headless Chromium and Firefox, with real clicks and keys.
package browser

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// patience bounds any one wait. It is only reached by a test that fails.
const patience = 3 * time.Minute

// Keys that are no characters, by WebDriver's codes.
const (
	Backspace = "\ue003"
	Enter     = "\ue007"
	Escape    = "\ue00c"
	Home      = "\ue011"
	Left      = "\ue012"
)

type driver interface {
	open(url string) error
	eval(expression string) (string, error)
	click(x, y, times int) error
	press(keys string) error
	resize(width, height int) error
	screenshot() ([]byte, error)
}

// A Page is a browser's one tab. Whatever fails in it ends the test.
type Page struct {
	t      *testing.T
	driver driver
}

func (p *Page) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// Open loads an address.
func (p *Page) Open(url string) {
	p.t.Helper()
	p.check(p.driver.open(url))
}

// Eval returns the value of a JavaScript expression, as text.
func (p *Page) Eval(expression string) string {
	p.t.Helper()
	text, err := p.driver.eval("String(" + expression + ")")
	p.check(err)
	return text
}

func (p *Page) await(expression, want string, fits func(got string) bool) {
	p.t.Helper()
	deadline := time.Now().Add(patience)
	for got := p.Eval(expression); !fits(got); got = p.Eval(expression) {
		if time.Now().After(deadline) {
			p.t.Fatalf("%s is %q, want %q", expression, got, want)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Await waits for an expression to have a value.
func (p *Page) Await(expression, want string) {
	p.t.Helper()
	p.await(expression, want, func(got string) bool { return got == want })
}

// Shows waits for each "SELECTOR => TEXT". The texts of the elements that the selector finds are joined by |,
// and must contain the text, or be empty if that is.
func (p *Page) Shows(wants ...string) {
	p.t.Helper()
	for _, want := range wants {
		selector, text, _ := strings.Cut(want, " => ")
		read := fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e instanceof HTMLInputElement ? e.value : e.textContent).join("|")`, selector)
		p.await(read, text, func(got string) bool { return strings.Contains(got, text) && (text != "" || got == "") })
	}
}

// Click clicks the first element that a selector finds.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.click(selector, 1)
}

// DoubleClick clicks it twice.
func (p *Page) DoubleClick(selector string) {
	p.t.Helper()
	p.click(selector, 2)
}

func (p *Page) click(selector string, times int) {
	p.t.Helper()
	element := fmt.Sprintf("document.querySelector(%q)", selector)
	p.Await(element+" !== null", "true")
	const centre = `(e => {
		e.scrollIntoView({block: "center"});
		const box = e.getBoundingClientRect();
		return Math.round(box.x + box.width / 2) + " " + Math.round(box.y + box.height / 2);
	})`
	var x, y int
	_, err := fmt.Sscan(p.Eval(centre+"("+element+")"), &x, &y)
	p.check(err)
	p.check(p.driver.click(x, y, times))
}

// Press presses keys in turn, wherever the focus is.
func (p *Page) Press(keys string) {
	p.t.Helper()
	p.check(p.driver.press(keys))
}

// Resize sets the size of the window, in pixels.
func (p *Page) Resize(width, height int) {
	p.t.Helper()
	p.check(p.driver.resize(width, height))
	p.Await("innerWidth", fmt.Sprint(width))
}

// Shoot leaves a screenshot in $CQCT_SCREENSHOTS, if that is set.
func (p *Page) Shoot(name string) {
	p.t.Helper()
	if dir := os.Getenv("CQCT_SCREENSHOTS"); dir != "" {
		png, err := p.driver.screenshot()
		p.check(err)
		p.check(os.WriteFile(filepath.Join(dir, strings.ReplaceAll(p.t.Name(), "/", "-")+"-"+name+".png"), png, 0o644))
	}
}

// In returns the same tab, for a subtest.
func (p *Page) In(t *testing.T) *Page { return &Page{t, p.driver} }
