package profile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed/browser"
)

const insert = "std::map<std::basic_string<char, std::char_traits<char>>, std::vector<int, std::allocator<int>>>::insert"

// search goes to the search box. Chromium's driver types a key even if the page has prevented that.
const search = "/" + browser.Backspace

// scattered has a function that is hottest only when its four callers are summed, and a stack that is taller than a window.
func scattered() *Profile {
	p := New("app", "cpu")
	for stack, samples := range map[string]int64{"hash|a|main": 11, "hash|b|main": 11, "hash|hash|c|main": 10, "hash|d|main": 10,
		"parse|main": 28, insert + "|main": 20, "main": 4, strings.Repeat("down|", 80) + "main": 6} {
		var frames []int
		for name := range strings.SplitSeq(stack, "|") {
			frames = append(frames, p.frame(Frame{Function: name}))
		}
		p.add(frames, samples, samples*1e6)
	}
	return p
}

func openFlame(t *testing.T, page *browser.Page, p *Profile) {
	f, err := os.Create(filepath.Join(t.TempDir(), "flame.html"))
	check(t, err)
	check(t, errors.Join(p.WriteFlame(f), f.Close()))
	page.Open("file://" + f.Name())
}

// widths is the expression for those of a function's boxes.
func widths(name string) string {
	return fmt.Sprintf(`[...document.querySelectorAll("#graph button")].filter(b => b.title.endsWith("  " + %q)).map(b => b.style.width)`, name)
}

func flameMainPath(t *testing.T, page *browser.Page) {
	openFlame(t, page, example())
	page.Await(widths(hostile), "5%")
	page.Await(`document.title + document.querySelectorAll("img, b").length`, "<b>app</b>: 100 samples, 0.100 s of CPU time0")
	page.Shows("#functions tr:first-child td => 95.0%|0.095 s|95.0%|burn")
	page.Click(`#graph button[title$=qsort]`)
	page.Await(widths("burn"), "100%")
	page.Click("#reset")
	page.Press(search + "DEEP")
	page.Await(widths("shallow"), "50%")
	page.Shows("#matched => 15.0% matched", ".match => deep|deep")
	page.Shoot("main")
}

func TestFlameInFirefox(t *testing.T) {
	t.Parallel()
	flameMainPath(t, browser.Firefox(t))
}

func TestFlame(t *testing.T) {
	t.Parallel()
	page := browser.Chromium(t)
	flameMainPath(t, page)

	openFlame(t, page, scattered())
	page.Shows("#functions tr:first-child td => 42.0%|0.042 s|42.0%|hash", "#functions td => 4.0%|0.004 s|100.0%|main", "#graph button => |std::map<…>::insert|")
	page.Await(`document.querySelector("#graph button[title$=main]").title`, "100.0%  0.100 s  (self 4.0%  0.004 s)  main")
	page.Click("#functions button")
	page.Shows("#matched => 42.0% matched", "#search => ^hash$")
	page.Shoot("hottest")

	page.Click(`#graph button[title$=parse]`)
	page.Press(search + browser.Escape)
	page.Shows("#search => ", "#matched => ")
	page.Await(widths("parse"), "100%")
	page.Press(search + "^(a|b|pars.)$")
	page.Shows("#matched => 50.0% matched")
	page.Press("(")
	page.Shows("#matched => not a regular expression")

	page.Click(`#graph button[title$=all]`)
	page.Click("#graph button:last-child")
	page.Await("scrollY > 0", "true")
	page.Press(browser.Escape)
	page.Await("scrollY", "0")
	page.Await(widths("parse"), "28%")

	openFlame(t, page, New("true", "cpu"))
	page.Shows("#notes => There are no samples: the program used too little CPU time")
	page.Shoot("empty")
}

func TestShortenings(t *testing.T) {
	for _, want := range [][]string{
		{"main"},
		{"a::b<c<d>, e>::f(int)", "a::b<c<…>, e>::f(int)", "a::b<…>::f(int)", "a::b<…>::f(…)", "…b<…>::f(…)", "…f(…)"},
		{"v<int>::operator<<", "v<…>::operator<<", "…operator<<"},
		{"operator< <int>", "operator< <…>"},
		{"p<T>::operator->()", "p<…>::operator->()", "…operator->()"},
		{"broken<name"},
	} {
		if got := shortenings(want[0]); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
