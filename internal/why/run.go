package why

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/triage"
)

// Options say what is to be explained.
type Options struct {
	Setting

	// With Where set, it is the value of Expression at the first hit of that. Otherwise it is the first failure.
	Where, Expression string

	NoFollow bool // children are left alone
	Attached bool // the process was running before, and will go on

	// Brief asks only whether anything fails.
	Brief bool
}

// A runner records a target and its descendants until one has something to explain.
type runner struct {
	Options
	root      *control.Target
	processes []*process
	nowhere   error // why no process has Where
}

// A process is one of those.
type process struct {
	t      *control.Target
	tape   *replay.Recording
	lost   error // why there is no recording
	parent *process
	birth  ancestor
	stop   *control.Breakpoint

	// What is to be seen to, now that the run has stopped.
	born, sharing, ending, leakCheck bool
	hit                              *control.Frame
}

// Run runs the target until it has something to explain, and explains that.
func Run(t *control.Target, opts Options) (report *Report, err error) {
	r := &runner{Options: opts, root: t}
	defer func() { err = errors.Join(err, r.finish(report)) }()
	if err := r.begin(); err != nil {
		return nil, err
	}
	for report == nil && len(r.live()) > 0 {
		event, err := control.Run(r.live()...)
		if err != nil {
			return nil, err
		}
		if report, err = r.attend(event); err != nil {
			return report, err
		}
	}
	if report != nil {
		return report, nil
	}
	return r.unfailing()
}

func (r *runner) begin() error {
	t := r.root
	if err := r.add(t); err != nil {
		return err
	}
	if p := r.processes[0]; p.record() != nil {
		return p.lost
	}
	if err := t.BeforeLastLeakCheck(func(t *control.Target) { r.of(t).due(&r.of(t).leakCheck)() }); err != nil || r.NoFollow {
		return err
	}
	t.OnChild(r.add)
	if err := t.Follow(true); err != nil || !r.Attached {
		return err
	}
	if err := t.FollowExisting(func(err error) { t.Warn(fmt.Sprint("a child is not recorded: ", err)) }); err != nil {
		return err
	}
	_, err := r.attend(control.Event{})
	return err
}

// add takes in a process. It is recorded once the run has stopped.
func (r *runner) add(t *control.Target) (err error) {
	p := &process{t: t, born: t != r.root}
	r.processes = append(r.processes, p)
	if parent := r.of(t.ForkedFrom()); parent != nil && parent.tape != nil {
		fork := parent.tape.Place()
		p.parent, p.birth = parent, ancestor{parent.tape, fork, fork.Current}
	}
	for _, other := range r.live() {
		other.Stop()
	}
	if r.Where == "" {
		return nil
	}
	p.stop, err = t.CountOwn(r.Where, "", func(f *control.Frame) error {
		p.hit = f
		t.Stop()
		return nil
	})
	if err != nil {
		return err
	}
	return p.stop.StopAt(1)
}

func (r *runner) of(t *control.Target) *process {
	if i := slices.IndexFunc(r.processes, func(p *process) bool { return p.t == t }); i >= 0 {
		return r.processes[i]
	}
	return nil
}

func (r *runner) live() (targets []*control.Target) {
	for _, p := range r.processes {
		if p.t.Ended() == nil {
			targets = append(targets, p.t)
		}
	}
	return targets
}

// due returns a function that ends the run, for a flag to be seen to.
func (p *process) due(flag *bool) func() {
	return func() {
		*flag = true
		p.t.Stop()
	}
}

func (p *process) record() error {
	opts := replay.Options{Travel: true, Quiet: true, Ending: p.due(&p.ending), Sharing: p.due(&p.sharing), Cut: func(why error) error {
		p.lost = cmp.Or(p.lost, fmt.Errorf("the recording ended because %w", why))
		p.t.Stop()
		return nil
	}}
	p.tape, p.lost = replay.Start(p.t, opts)
	return p.lost
}

func (p *process) stopRecording() error {
	tape := p.tape
	if p.tape = nil; tape == nil {
		return nil
	}
	return tape.Close()
}

// attend sees to whatever has stopped the run, and returns the report if it is time for one.
func (r *runner) attend(event control.Event) (*Report, error) {
	for _, p := range r.processes {
		if err := r.tend(p); err != nil {
			return nil, err
		}
	}
	for _, p := range r.processes {
		if p.hit != nil {
			return r.explainValue(p)
		}
		c, err := p.failure(event)
		if c != nil && r.Brief {
			return &Report{Cause: c.Cause, Summary: c.Summary, Found: true}, nil
		}
		if c != nil || err != nil {
			return r.explainFailure(p, c, err)
		}
	}
	return nil, r.retire()
}

// tend starts and ends a process's recording.
func (r *runner) tend(p *process) error {
	born, sharing := p.born, p.sharing
	p.born, p.sharing = false, false
	switch {
	case p.t.Ended() != nil:
		return nil
	case p.leakCheck:
		return errors.Join(p.stopRecording(), p.t.LetGo())
	case born && p.record() != nil, p.lost != nil:
		return p.stopRecording()
	case !born && !sharing:
		return nil
	}
	for _, other := range r.processes {
		if other.tape != nil && other.t.Ended() == nil && p.tape.HasShared() && p.tape.Shares(other.t) {
			if err := p.tape.Join(other.tape); err != nil {
				p.lost = err
				return p.stopRecording()
			}
		}
	}
	return nil
}

// faults is the signals that a program brings on itself.
var faults = []string{"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS"}

// IsFault reports whether a signal is one that a program brings on itself.
func IsFault(signal int) bool { return slices.Contains(faults, arch.SignalName(signal)) }

// failure returns the case of a process that is about to die of a fault, or to exit from its handler of one, or else nil.
func (p *process) failure(event control.Event) (*triage.Case, error) {
	ending := p.ending
	p.ending = false
	if event.Target == p.t && event.Kind == control.Signalled && IsFault(event.Signal) {
		return triage.Examine(p.t)
	}
	if !ending || p.tape == nil || p.t.Ended() != nil || !p.tape.InHandler() {
		return nil, nil
	}
	thread, err := p.t.Thread()
	if _, exits := p.tape.ExitStatus(); !exits || err != nil {
		return nil, nil //nolint:nilerr // it has been killed meanwhile
	}
	return triage.Handled(p.t, thread), nil
}

func (r *runner) setting(p *process) Setting {
	s := r.Setting
	for ; p.parent != nil && p.parent.tape == p.birth.tape; p = p.parent {
		s.ancestors = append(s.ancestors, p.birth)
	}
	return s
}

func (r *runner) explainFailure(p *process, c *triage.Case, err error) (*Report, error) {
	if err != nil {
		return nil, err
	}
	if err := r.removeStops(); err != nil {
		return nil, err
	}
	if p.tape == nil {
		return nil, fmt.Errorf("%s; it cannot be explained, since %w", c.Summary, p.lost)
	}
	if r.Where != "" {
		r.root.Warn(r.Where + " was never reached, so this explains the failure that came first")
	}
	return Failure(c, r.setting(p))
}

func (r *runner) explainValue(p *process) (*Report, error) {
	if p.tape == nil {
		return nil, p.lost
	}
	if err := p.stop.StopAt(control.Never); err != nil {
		return nil, err
	}
	return Value(p.hit, r.Expression, r.setting(p))
}

func (r *runner) removeStops() (err error) {
	for _, p := range r.processes {
		if p.stop != nil {
			r.noteMissing(p)
			err, p.stop = errors.Join(err, p.stop.Remove()), nil
		}
	}
	return err
}

// noteMissing keeps why Where has no place, for as long as no process has had one.
func (r *runner) noteMissing(p *process) {
	switch {
	case p.stop == nil || errors.Is(r.nowhere, errUnreached):
	case p.stop.EverSet():
		r.nowhere = errUnreached
	case r.nowhere == nil:
		r.nowhere = p.stop.Unresolved()
	}
}

var errUnreached = errors.New("it was never reached")

// maxAncestors is how many ended processes keep their recordings for the sake of their children.
const maxAncestors = 8

// retire lets go of the ended processes that no live one was forked from.
func (r *runner) retire() (err error) {
	needed := map[*process]bool{}
	for _, p := range r.processes {
		for depth, a := 0, p; p.t.Ended() == nil && a != nil && depth <= maxAncestors; depth, a = depth+1, a.parent {
			needed[a] = true
		}
	}
	r.processes = slices.DeleteFunc(r.processes, func(p *process) bool {
		if needed[p] {
			return false
		}
		r.noteMissing(p)
		if err = errors.Join(err, p.stopRecording()); p.t != r.root {
			err = errors.Join(err, p.t.Process.Close())
		}
		return true
	})
	return err
}

// unfailing returns the report on a program that has ended with nothing to explain.
func (r *runner) unfailing() (*Report, error) {
	end := r.root.Ended()
	if errors.Is(r.nowhere, errUnreached) {
		return nil, fmt.Errorf("%s was never reached; the program %s", r.Where, end)
	} else if r.nowhere != nil {
		return nil, r.nowhere
	}
	report := &Report{Cause: triage.None, Chain: []*Step{}, Pid: r.root.Process.Pid()}
	report.Summary = fmt.Sprintf("nothing failed: %s %s, with no fault, abort or failed assertion", r.root.Name(), end)
	switch end.Kind {
	case control.Exited:
		report.Status = new(end.Status)
	case control.Killed:
		report.Signal = arch.SignalName(end.Signal)
	}
	return report, nil
}

// finish ends the recordings, but that of a process which is left in its past.
func (r *runner) finish(report *Report) error {
	r.root.OnChild(nil)
	err := r.removeStops()
	for _, p := range r.processes {
		if report != nil && p.t == report.Stayed {
			p.tape.Options = replay.Options{Travel: true}
			continue
		}
		err = errors.Join(err, p.stopRecording())
	}
	return err
}
