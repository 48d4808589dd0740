package control

import (
	"errors"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/target"
)

// wait returns the next stop of any of the processes. If they have different waiters, those take turns.
func wait(runners []target.Runner, turn *int) (target.Stop, error) {
	const slice = time.Millisecond
	*turn++
	waiter := runners[*turn%len(runners)].Waiter()
	other := func(r target.Runner) bool { return r.Waiter() != waiter }
	if !slices.ContainsFunc(runners, other) {
		return waiter.Wait(runners)
	}
	nudger, ok := waiter.(target.Nudger)
	if !ok {
		return target.Stop{}, errors.New("these targets cannot run together")
	}
	defer time.AfterFunc(slice, nudger.Nudge).Stop()
	return waiter.Wait(slices.DeleteFunc(slices.Clone(runners), other))
}
