package web

import (
	"context"
	"os"
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A Source is where a program comes from.
type Source struct {
	Files []string // the program's, and its arguments'
	Load  func() (*automata.Program, error)
}

// A stamp tells one version of some files from the next. It has nil for one that is missing, or is no regular file.
type stamp []os.FileInfo

func stampOf(paths ...string) stamp {
	all := make(stamp, len(paths))
	for i, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			all[i] = info
		}
	}
	return all
}

func (s stamp) equal(t stamp) bool {
	return slices.EqualFunc(s, t, func(a, b os.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
	})
}

// stale reports whether a file has changed since it was read.
func (h *handler) stale() bool {
	return !h.programStamp.equal(stampOf(h.source.Files...)) || !h.inputStamp.equal(stampOf(h.session.Input))
}

// reload reads the files again if they have changed. What cannot be read keeps its last good version, and the page says so.
func (h *handler) reload(ctx context.Context) {
	programStamp, inputStamp := stampOf(h.source.Files...), stampOf(h.session.Input)
	edited := !h.programStamp.equal(programStamp)
	if !edited && h.inputStamp.equal(inputStamp) {
		return
	}
	h.version++
	if edited {
		h.programStamp, h.programProblem = programStamp, ""
		if p, err := h.source.Load(); err != nil {
			h.programProblem = err.Error() + ". This is the last version that compiled."
		} else {
			h.program = p
		}
	}
	if h.program == h.session.Program && h.inputStamp.equal(inputStamp) {
		return
	}
	next, err := h.session.Reopen(ctx, h.program)
	switch {
	case err == nil:
		h.session, h.inputStamp, h.inputProblem = next, inputStamp, ""
		h.edition++
	case ctx.Err() != nil:
		h.inputStamp = nil // the next request tries again
	default:
		h.inputStamp, h.inputProblem = inputStamp, err.Error()+". Nothing is reloaded until the input can be read."
	}
}
