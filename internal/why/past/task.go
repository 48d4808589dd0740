package past

import (
	"errors"
	"iter"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// A Task is a coroutine that asks questions.
type Task struct {
	*Past

	// Stamina is how many segments it may have logged in a row, with none between that a replay has ruled out.
	Stamina int

	parent          *Task
	resume          func() (struct{}, bool)
	stop            func()
	yield           func(struct{}) bool
	done, cancelled bool

	ready func() bool // what it waits for, if not for a segment
	want  *want
	spent int
}

// A want is what a task needs of a segment: its log, unless the answer to all of some questions is no.
type want struct {
	*segment
	questions []question // nil if it needs the log anyway
	also      []question // that it is likely to ask later
}

// The errors of a question that has no answer.
var (
	ErrCancelled = errors.New("the answer is no longer needed")
	ErrTooFar    = errors.New("it is changed or moved too often to be followed further")
)

// Go starts a task, which ends with the one that started it.
func (t *Task) Go(stamina int, do func(*Task)) *Task {
	child := t.start(do)
	child.parent, child.Stamina = t, stamina
	return child
}

func (p *Past) start(do func(*Task)) *Task {
	t := &Task{Past: p}
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		do(t)
	})
	p.tasks = append(p.tasks, t)
	return t
}

// Cancel makes all of the task's questions fail from now on, and those of the tasks that it has started.
func (t *Task) Cancel() { t.cancelled = true }

// Done reports whether the task has ended.
func (t *Task) Done() bool { return t.done }

func (t *Task) abandoned() bool { return t.cancelled || t.parent != nil && t.parent.abandoned() }

// Await lets the other tasks go on until something holds.
func (t *Task) Await(ready func() bool) error {
	if !ready() {
		t.ready = ready
		return t.pause()
	}
	return nil
}

func (t *Task) pause() error {
	if t.abandoned() || !t.yield(struct{}{}) || t.abandoned() {
		return ErrCancelled
	}
	return nil
}

// Run runs a task, and those that it starts, until it ends.
func (p *Past) Run(stamina int, do func(*Task)) error {
	first := p.start(do)
	first.Stamina = stamina
	defer func() {
		first.Cancel()
		for i := 0; i < len(p.tasks); i++ { // one that is stopped may start others
			p.tasks[i].stop()
		}
		p.tasks = nil
	}()
	for !first.done {
		if p.advance() {
			continue
		}
		if err := p.serve(); err != nil {
			return err
		}
	}
	return nil
}

// advance runs each task that can go on, and reports whether any could.
func (p *Past) advance() (moved bool) {
	for _, t := range slices.Clone(p.tasks) {
		if t.abandoned() || t.want == nil && (t.ready == nil || t.ready()) {
			t.ready, t.want, moved = nil, nil, true
			_, alive := t.resume()
			t.done = !alive
		}
	}
	p.tasks = slices.DeleteFunc(p.tasks, (*Task).Done)
	return moved
}

// serve does some of what is wanted of the latest segment that any task waits for.
func (p *Past) serve() error {
	var s *segment
	for _, t := range p.tasks {
		if t.want != nil && (s == nil || t.want.index > s.index) {
			s = t.want.segment
		}
	}
	if s == nil {
		return errors.New("the questions about the past wait for each other")
	}
	var needed, also []question
	var asking []*Task
	certain := false
	for _, t := range p.tasks {
		if t.want != nil && t.want.segment == s {
			needed, also = append(needed, t.want.questions...), append(also, t.want.also...)
			asking = append(asking, t)
			certain = certain || t.want.questions == nil || slices.ContainsFunc(t.want.questions, func(q question) bool { return s.answers[q] })
			t.want = nil
		}
	}
	if p.Progress != nil {
		p.Progress(float64(s.index) / float64(len(p.segments)))
	}
	if s.logged && (certain || s.to == nil) || certain && (s.whole || s.took <= p.shortTime()*3/2) {
		for _, t := range asking {
			if !s.logged {
				t.spent++
			}
		}
		s.broken = p.logSteps(s)
	} else {
		s.broken = p.probe(s, needed, also, certain)
	}
	if errors.Is(s.broken, target.ErrWoken) {
		return s.broken
	}
	return nil
}

// ruledOut reports whether the answer to each question is known to be no.
func (s *segment) ruledOut(questions []question) bool {
	return questions != nil && !slices.ContainsFunc(questions, func(q question) bool {
		if _, known := s.answers[q]; !known && s.summary != nil {
			s.answers[q] = s.summary.mayBe(s, q)
		}
		yes, known := s.answers[q]
		return yes || !known
	})
}

// settle waits until the segment that pick returns has been ruled out, or has its log, and reports which. It may be cut meanwhile.
func (t *Task) settle(pick func() *segment, questions, also []question) (_ *segment, matters bool, _ error) {
	for {
		s := pick()
		switch {
		case t.abandoned():
			return nil, false, ErrCancelled
		case s.ruledOut(questions):
			return s, false, nil
		case s.words != nil:
			t.use(s)
			return s, true, nil
		case s.broken != nil:
			return nil, false, s.broken
		}
		t.want = &want{s, questions, also}
		if err := t.pause(); err != nil {
			return nil, false, err
		}
	}
}

// load waits until a segment that has been logged has its log again.
func (t *Task) load(s *segment) error {
	_, _, err := t.settle(func() *segment { return s }, nil, nil)
	return err
}

// End returns the moment at which the past ends.
func (t *Task) End() (Moment, error) {
	s, _, err := t.settle(func() *segment { return t.segments[len(t.segments)-1] }, nil, nil)
	if err != nil {
		return Moment{}, err
	}
	return s.end(), nil
}

func (s *segment) end() Moment { return Moment{segment: s, start: s.length, thread: s.lastThread} }
