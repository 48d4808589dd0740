// Package race provokes the failures that need some order of threads, and names the accesses that raced.
//
// The first try switches threads only where they wait, and surveys which instructions touch shared memory (survey.go). Each later one
// follows a schedule that its seed decides (plan.go, try.go). When one fails, it is run again with fewer and fewer of its switches,
// until one switch makes the difference, and the accesses around that one are traced (explain.go, trace.go).
package race

import (
	"fmt"
)

// A Runner runs the program once under a try, which it gives to a replay.Keeper, and reports whether that failed.
// A rerun is for our own information: its output is not to be shown, and it is not to be kept.
type Runner func(try *Try, rerun bool) (failed bool, err error)

// A Hunt is a search for a schedule under which a program fails.
type Hunt struct {
	Run Runner
	// Progress hears what is being done.
	Progress func(string)

	// Made is how many tries there have been.
	Made int

	sites *siteMap
}

// Find makes up to so many tries, with the seeds from one on. It returns the first that fails, or nil.
func (h *Hunt) Find(first uint64, tries int) (*Try, error) {
	if first != surveySeed {
		h.Progress("finding the shared memory")
		if _, err := h.try(surveySeed, true); err != nil {
			return nil, err
		}
	}
	for h.Made < tries {
		seed := first + uint64(h.Made)
		h.Made++
		h.Progress(fmt.Sprintf("try %d of %d, seed %d", h.Made, tries, seed))
		if failed, err := h.try(seed, false); failed != nil || err != nil {
			return failed, err
		}
	}
	return nil, nil
}

// try returns the try if it has failed.
func (h *Hunt) try(seed uint64, rerun bool) (*Try, error) {
	try := newTry(newPlan(seed, h.sites))
	if h.sites == nil {
		try.survey = newSurvey()
	}
	failed, err := h.run(try, rerun)
	if try.survey != nil {
		h.sites = try.survey.conclude()
	}
	if err != nil || !failed {
		return nil, err
	}
	return try, nil
}

func (h *Hunt) run(try *Try, rerun bool) (bool, error) {
	failed, err := h.Run(try, rerun)
	return failed || try.Deadlock != nil, err
}
