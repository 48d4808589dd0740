// Package parallel has the built-ins for the ranks of a parallel job, and what an agent needs to run a script beside one.
package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cluster"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// Limit is how long a script may run for one rank, unless the user says otherwise.
const Limit = 30 * time.Second

// A job is what a script has of one.
type job struct {
	*cluster.Job
	taken   map[int]*control.Target // the ranks that this interpreter has itself
	missing []cluster.Answer        // from the last map
}

// own returns the ranks that this interpreter still has.
func (j *job) own() cluster.Ranks {
	maps.DeleteFunc(j.taken, func(_ int, t *control.Target) bool { return t.Ended() != nil })
	return cluster.RanksOf(slices.Collect(maps.Keys(j.taken))...)
}

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Parallel jobs", Extension: true, Classes: []*interp.Class{jobClass}, Builtins: []*interp.Builtin{
	interp.Def("attachjob(launcher) -> job", "Finds the ranks of a running job, and starts an agent on each of its nodes. "+
		"It takes the process id of an mpirun, an mpiexec or an srun, or a Slurm job's id as a string. The ranks go on running.",
		`applyk(attachjob, list, list, [2147483647]) => [ "there is no process 2147483647" ]`, func(c *interp.Call) (value.Value, error) {
			var plan cluster.Plan
			var err error
			switch v := c.Args[0]; {
			case v.Kind() == value.KString:
				plan, err = cluster.FromSlurm(c.String(0))
			case v.IsInt():
				plan, err = cluster.FromLauncher(int(v.N))
			default:
				err = c.Wrong(0, "number or string")
			}
			if err != nil {
				return value.Nil, err
			}
			j, err := cluster.Open(plan, debug.SessionOf(c.Interp).Options)
			if err != nil {
				return value.Nil, err
			}
			return Value(c.Interp, j), nil
		}).Effects(),
}}

// Value returns a job for scripts. It is closed with the interpreter.
func Value(m *interp.Interp, j *cluster.Job) value.Value {
	m.Defer(j.Close)
	return value.NewHandle("job", jobClass, &job{Job: j, taken: map[int]*control.Target{}}).Value()
}

func method(sig, doc, example string, run func(*interp.Call, *job) (value.Value, error)) *interp.Builtin {
	return interp.Def(sig, doc, `job = attachjob(strton(getenv("LAUNCHER"))); `+example, interp.OnHost(func(c *interp.Call, j *job) (v value.Value, err error) {
		if v, err = run(c, j); errors.Is(err, cluster.ErrInterrupted) {
			err = cmp.Or(c.Poll(), err)
		}
		return v, err
	})).Effects()
}

var jobClass = &interp.Class{Name: "job", Methods: []*interp.Builtin{
	method("job.size() -> int", "Returns how many ranks there are.", "job.size() => 2", func(c *interp.Call, j *job) (value.Value, error) { return c.Int(j.Size), nil }),
	method("job.map(fn: closure, seconds?: count) -> list", "Runs fn(target) beside each rank, and returns the results by rank. What fn uses goes with it, as copies. "+
		"A rank that does not answer, by default in 30 seconds, gives nil and a warning. An error in fn is raised here.",
		"job.map(@lambda(t){ 10 * rank; }) => [ 0, 10 ]", mapRanks),
	method("job.missing() -> list", "Returns the ranks that did not answer the last map.", "job.map(@lambda(t){ 1; }); job.missing() => [ ]", func(c *interp.Call, j *job) (value.Value, error) {
		var all []int
		for _, a := range j.missing {
			all = append(all, a.Ranks.List()...)
		}
		return value.Map(slices.Sorted(slices.Values(all)), c.Int), nil
	}),
	method("job.rank(i: count) -> target", "Stops a rank and returns it as an ordinary target, wherever it is.", "job.rank(0)`environ != 0 => 1", func(c *interp.Call, j *job) (value.Value, error) {
		s, rank := debug.SessionOf(c.Interp), int(min(c.Args[0].N, cluster.MaxRanks))
		if t := j.taken[rank]; t != nil && t.Ended() == nil {
			return s.Value(t), nil
		}
		var t *control.Target
		if err := j.Take(rank, func(pid int, server io.ReadWriteCloser) (err error) {
			if server == nil {
				t, err = s.Attach(pid)
			} else {
				t, err = s.Through(server, gdbremote.Options{Pid: pid})
			}
			return err
		}); err != nil {
			return value.Nil, err
		}
		j.taken[rank] = t
		return s.Value(t), nil
	}),
	method("job.hold()", "Stops every rank until release, so that all answers are of one moment.", "job.hold() => <nil>", func(c *interp.Call, j *job) (_ value.Value, err error) {
		var failed []cluster.Answer
		c.Blocking(j.Wake, func() { failed, err = j.Hold(j.own()) })
		warn(c.Interp, failed)
		return value.Nil, err
	}),
	method("job.release()", "Lets every rank run again, those that rank has returned too.", "job.hold(); job.release() => <nil>", func(c *interp.Call, j *job) (_ value.Value, err error) {
		c.Blocking(j.Wake, func() { err = j.Release() })
		for _, t := range j.taken {
			err = errors.Join(err, t.Detach())
		}
		return value.Nil, err
	}),
}}

func warn(m *interp.Interp, missing []cluster.Answer) {
	for _, a := range missing {
		debug.SessionOf(m).Options.Warn(fmt.Sprintf("no answer from %v: %s", a.Ranks, a.Error))
	}
}

func mapRanks(c *interp.Call, j *job) (value.Value, error) {
	fn := c.Args[0]
	q := cluster.Question{Kind: "map", Limit: cmp.Or(time.Duration(min(c.Arg(1).N, 1<<30))*time.Second, Limit), Skip: j.own()}
	var answers []cluster.Answer
	var err error
	if q.Data, err = c.Pack(fn, "target", "rank"); err == nil {
		c.Blocking(j.Wake, func() { answers, err = j.Ask(q, nil) })
	}
	if err != nil {
		return value.Nil, err
	}
	for rank := range q.Skip.All() {
		answers = append(answers, answerHere(c, q, rank, j.taken[rank]))
		if err := c.Poll(); err != nil {
			return value.Nil, err
		}
	}
	results := make([]value.Value, j.Size)
	j.missing = nil
	for _, a := range answers {
		if err := Print(c.Out, a); err != nil {
			return value.Nil, err
		}
		if a.Missing {
			j.missing = append(j.missing, a)
			continue
		} else if a.Error != "" {
			return value.Nil, fmt.Errorf("on ranks %v: %s", a.Ranks, a.Error)
		}
		for rank := range a.Ranks.All() {
			if results[rank], err = c.Unpack(a.Data, false); err != nil {
				return value.Nil, err
			}
		}
	}
	warn(c.Interp, j.missing)
	return value.ListOf(results...), nil
}

// answerHere answers for a rank that has been taken as its agent would: in an interpreter of its own, and in the same time.
func answerHere(c *interp.Call, q cluster.Question, rank int, t *control.Target) (answer cluster.Answer) {
	ctx, cancel := context.WithTimeout(context.Background(), q.Limit)
	defer cancel()
	binding := t.Binding
	t.Binding = nil
	c.Blocking(cancel, func() {
		if all, err := Handlers(c.Config)[q.Kind].Answer(&cluster.Visit{Rank: rank, Data: q.Data, Target: t, Expired: ctx.Done()}); err != nil {
			answer = cluster.Answer{Missing: true, Error: err.Error()}
		} else {
			answer = all[0]
		}
	})
	t.Binding, answer.Ranks = binding, cluster.RanksOf(rank)
	return answer
}

// Print writes what some ranks have printed, with their numbers before each line.
func Print(w io.Writer, a cluster.Answer) (err error) {
	for line := range strings.Lines(a.Output) {
		if _, failed := fmt.Fprintln(w, a.Ranks, strings.TrimSuffix(line, "\n")); err == nil {
			err = failed
		}
	}
	return err
}
