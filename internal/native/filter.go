package native

import (
	"errors"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/code/sandbox"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// Filter returns the code with which a replay checks the invariants at each hit, with no stop. It lets a hit through only
// if they hold, and takes back all that they write. Whatever else happens is for Check to judge.
func (e *Evaluator) Filter(t *control.Target) control.Filter {
	c := &caller{}
	return func(place *debuginfo.Place) (_ *ir.Expr, err error) {
		host, ok := t.Process.(target.Shelter)
		if tape := t.Tape(); !ok || tape == nil || !tape.InPast() {
			return nil, errors.New("only a replay can make the calls")
		}
		if p := e.programOf(t); c.workshop == nil || c.host != host || c.program != p {
			if c.workshop, err = p.newWorkshop(t, host, sandbox.Undone); err != nil {
				return nil, err
			}
		}
		if c.Extent().Addr != sandbox.Base {
			return nil, errors.New("the program may come to map the memory in which the check would run")
		}
		all := ir.Int(1)
		for _, test := range e.tests {
			expr, err := e.compile(test, place)
			if err != nil {
				return nil, err
			}
			code, err := t.LowerCalls(expr, place, c)
			if err != nil {
				return nil, err
			}
			all = all.And(code)
		}
		return all, nil
	}
}

// A caller is the cexpr.Caller of a filter.
type caller struct{ *workshop }

// Invoke has a call that gives a pointer write nothing, since what that points at would be taken back.
func (c *caller) Invoke(f *cexpr.Function, words []*ir.Expr) (*ir.Expr, error) {
	call, _, err := c.callOf(f, nil)
	if err != nil {
		return nil, err
	}
	result := f.Result.Strip()
	return c.Filter(call, words, result.IsScalar() && result.Rep.IsFloat(), result.Kind == ctype.Ptr)
}
