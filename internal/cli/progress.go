package cli

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/cqct/cqct/internal/show"
	"golang.org/x/sys/unix"
)

// A progress is a line on the terminal that tells of long work. It shows nothing if stderr is something else.
type progress struct {
	next  time.Time
	shown bool
	width int
}

func newProgress() *progress {
	const quiet = 500 * time.Millisecond
	p := &progress{next: time.Now().Add(quiet)}
	if size, err := unix.IoctlGetWinsize(unix.Stderr, unix.TIOCGWINSZ); err == nil {
		p.width = cmp.Or(int(size.Col), 80)
	}
	return p
}

// show replaces the line, unless that was done a moment ago.
func (p *progress) show(text string) {
	const interval = 100 * time.Millisecond
	if now := time.Now(); p.width > 1 && now.After(p.next) {
		p.next, p.shown = now.Add(interval), true
		fmt.Fprintf(os.Stderr, "\r\x1b[K%.*s\r", p.width-1, show.Safe(text))
	}
}

func (p *progress) clear() {
	if p.shown {
		p.shown = false
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
