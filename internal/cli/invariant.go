package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/check"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// How many jumps and calls one check may make. By default that is the most of leastBudget, patientFactor times as many as it has
// ever needed, and pageBudget for each page that it reads. In haste it is the more of hastyBudget and hastyFactor times as many.
const (
	leastBudget, patientFactor, pageBudget = 1 << 24, 64, 1 << 13
	hastyBudget, hastyFactor               = 1 << 18, 16
)

// loadInvariant runs a script, and returns its function check.
func (a *app) loadInvariant(source *syntax.Source, steps int64) (check.Invariant, error) {
	if _, err := a.m.Run(source, false); err != nil {
		return nil, err
	}
	fn, session := a.m.Intern("check").Global, debug.SessionOf(a.m)
	if !fn.IsProc() {
		return nil, suggest.Text(fmt.Errorf("%s does not define check", source.Name), "it needs @define check(f) { ... }")
	}
	most := int64(0)
	return func(f *control.Frame, hasty bool) error {
		budget := cmp.Or(steps, max(leastBudget, patientFactor*most))
		if hasty {
			budget = min(budget, max(hastyBudget, hastyFactor*most))
		}
		defer a.m.SetBudget(0)
		var err error
		for again := true; again; {
			a.m.SetBudget(budget)
			err = session.Call(fn, session.FrameValue(f))
			earned := pageBudget * int64(f.Target.Cache.Pages())
			if again = errors.Is(err, interp.ErrBudget) && steps == 0 && !hasty && earned > budget; again {
				budget = max(earned, 2*budget)
			}
		}
		_, raised := errors.AsType[interp.Raised](err)
		switch {
		case err == nil:
			most = max(most, budget-a.m.Budget())
		case raised || target.IsFault(err):
			return check.Broken(err.Error())
		case errors.Is(err, interp.ErrBudget) || errors.Is(err, interp.ErrOverflow):
			return check.Endless
		}
		return err
	}, nil
}
