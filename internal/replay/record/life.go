package record

import (
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// born logs a new task, which the holder's system call has made.
func (r *Recorder) born(stop target.Stop) error {
	if r.tasks[stop.Thread.ID()] != nil {
		return nil
	}
	t := r.addTask(stop.Thread.(target.Task))
	context, err := t.Context()
	if err != nil {
		return err
	}
	e := &log.Event{Kind: log.Birth, Task: t.ID(), Context: context}
	if parent := r.holder(); parent != nil && parent.call != nil {
		c := parent.call
		r.keep(e, c.unsettled()...)
		if c.cloneFlags&cloneChildSetTID != 0 {
			r.keep(e, target.Range{Addr: c.childTID, Size: 4})
		}
	}
	r.append(e)
	r.baton.enqueue(t)
	r.forked()
	return nil
}

// forked notes that the holder's system call has made a child, for which it may now wait.
func (r *Recorder) forked() {
	if t := r.holder(); t != nil && t.call != nil && t.call.cloneFlags&cloneVfork != 0 {
		t.call.childRuns = true
	}
}

// ended logs that a task has gone, and what the kernel wrote on its way out.
func (r *Recorder) ended(t *task) error {
	c, e := t.call, &log.Event{Kind: log.Exit, Task: t.ID()}
	r.importShared()
	delete(r.tasks, t.ID())
	r.scratch.free(c)
	defer r.baton.pass()
	r.baton.stirred = true
	if err := r.settle(); err != nil {
		return err
	}
	switch {
	case c != nil && c.exitKnown:
		r.keep(e, c.exitWrites...)
	case c == nil || !c.execs():
		return r.appendBridged(e)
	}
	r.append(e)
	return nil
}

// suspended passes the baton on from a task that job control has stopped, if that came at a point.
// The others must have it in order to stop too, and another process may be the one to wake it.
func (r *Recorder) suspended(t *task) {
	regs, err := t.Regs()
	if err != nil || !t.still() && general(regs) != t.left {
		return
	}
	t.unmoved = true
	r.baton.pass()
}
