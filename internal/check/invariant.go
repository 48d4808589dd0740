package check

import (
	"errors"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/native"
)

// An Invariant looks at a frame. If it is broken there, the error is a Broken.
// Any other error means that it could not be checked. With hasty set, it may be
// called Endless once it has taken far longer than it ever has to hold.
type Invariant func(f *control.Frame, hasty bool) error

// Broken is the message of an invariant that does not hold.
type Broken string

func (b Broken) Error() string { return string(b) }

// Endless is the message of a check that does not end.
const Endless Broken = "the check did not end within its step budget (--steps); the structure may have a cycle"

// An invariantError is one that the invariant itself ran into. It ends the check, wherever in the search it comes.
type invariantError struct{ error }

func (e invariantError) Unwrap() error { return e.error }

// errAssigns is for an invariant that writes to the program, which would hide the damage that it is to find.
var errAssigns = errors.New("the check would change the program; a comparison is ==")

// otherProcess stands in for the first process while another is checked. A script may have kept a value of the first, which is not at a hit, or in the same past.
type otherProcess struct{}

var errOtherProcess = errors.New("the check of a child process reads a value that the script has kept from the first one; look it up inside check, by way of its frame or of target")

func (otherProcess) Read(uint64, []byte) error { return errOtherProcess }

// try checks the invariant, and returns its message if it is broken.
func (s *search) try(f *control.Frame, hasty bool) (Broken, error) {
	var script func() error
	if s.Invariant != nil {
		script = func() error { return s.Invariant(f, hasty) }
	}
	if script != nil && s.t != s.root {
		defer s.root.Cache.Borrow(otherProcess{})()
	}
	s.t.ReadOnly = errAssigns
	err := s.Native.Check(f, hasty, script)
	s.t.ReadOnly = nil
	if failure, ok := errors.AsType[*native.Failure](err); ok {
		if err = Broken(failure.Message); failure.Endless {
			err = Endless
		}
	}
	if broken, ok := errors.AsType[Broken](err); ok {
		if broken = Broken(strings.TrimSuffix(string(broken), "\n")); broken == "" {
			broken = "the check failed"
		}
		return broken, nil
	}
	if err != nil {
		return "", invariantError{err}
	}
	return "", nil
}

// tryHit is try at a numbered hit, which then counts as checked.
func (s *search) tryHit(f *control.Frame, n int, hasty bool) (Broken, error) {
	broken, err := s.try(f, hasty)
	if err == nil {
		s.note(n, broken == "")
	}
	return broken, err
}
