package cli

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/show"
	"golang.org/x/sys/unix"
)

// A progress is a line on the terminal that tells of long work. It shows nothing if stderr is something else,
// or if the shell has put us in the background.
type progress struct {
	next  time.Time
	shown bool
	width int
}

func newProgress() *progress {
	const quiet = 500 * time.Millisecond
	p := &progress{next: time.Now().Add(quiet)}
	if group, err := unix.IoctlGetInt(unix.Stderr, unix.TIOCGPGRP); err != nil || group == syscall.Getpgrp() {
		p.width = terminalWidth(os.Stderr)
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

// busy shows what is being done, and for how long, until done is called. It is for work that cannot say how far it has got.
func busy(what string) (done func()) {
	p, start := newProgress(), time.Now()
	if p.width == 0 {
		return func() {}
	}
	stop := make(chan struct{})
	go func() {
		for tick := time.Tick(250 * time.Millisecond); ; {
			select {
			case <-tick:
				p.show(fmt.Sprintf("%s: %v", what, time.Since(start).Truncate(time.Second)))
			case <-stop:
				return
			}
		}
	}()
	return func() {
		stop <- struct{}{}
		p.clear()
	}
}

// watching is busy for a command that watches its target. A launched program has the terminal to itself.
func (a *app) watching(what string) (done func()) {
	if a.target.argv != nil {
		return func() {}
	}
	return busy(what)
}
