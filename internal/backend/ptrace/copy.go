//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A copy has one kernel thread. Each of its tasks is a thread of ours with that id. The holder's
// registers are in the kernel, and those of the others, which are not mounted, only here.

// Fork implements target.Original.
func (p *process) Fork() (target.Replica, error) {
	c, lost, err := p.duplicate()
	if err == nil && lost != nil {
		err = errors.Join(fmt.Errorf("the memory at %#x cannot be copied: %s", lost[0].Start, lost[0].why), c.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make a checkpoint: %w", err)
	}
	c.standsIn, c.holder = p.Pid(), c.threads[0]
	c.holder.pin = &pin{}
	return c, nil
}

// Resident implements target.Original.
func (p *process) Resident() int64 {
	kb, _ := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(status(p.member(), "RssAnon"), "kB")), 10, 64)
	return kb << 10
}

// Faults implements target.Recorder.
func (p *process) Faults() int { return int(statField(p.pid, statFaults)) }

func (t *thread) unmounted() bool { return t.process.standsIn != 0 && t != t.process.holder }

// AddTask implements target.Replica, as do the exported methods below.
func (p *process) AddTask(id int, c *target.Context) (target.Task, error) {
	carrier := p.holder
	if err := carrier.fetch(); err != nil {
		return nil, err
	}
	if carrier.standsFor == 0 {
		p.RemoveTask(carrier)
	}
	t := &thread{process: p, tid: p.pid, raw: carrier.raw, fetched: true, cached: true, guest: c.Guest, pin: carrier.pin}
	t.standsFor = id
	if t.guest {
		p.guests = append(p.guests, t)
	} else {
		p.threads = append(p.threads, t)
	}
	err := t.SetContext(c)
	t.cancelCall() // the kernel must not restart a call that it never made
	return t, err
}

// RemoveTask leaves a holder mounted, so that there is a thread to make our system calls.
func (p *process) RemoveTask(task target.Task) {
	same := func(t *thread) bool { return t == task }
	p.threads, p.guests = slices.DeleteFunc(p.threads, same), slices.DeleteFunc(p.guests, same)
	if t := task.(*thread); t != p.holder {
		t.state = dead
	}
}

func (p *process) Mount(task target.Task) (err error) {
	last, t := p.holder, task.(*thread)
	if t == last {
		return nil
	}
	if err := last.fetch(); err != nil {
		return err
	}
	if last.vectors, err = last.readVectors(); err != nil {
		return err
	}
	last.cached = true
	if !slices.Contains(p.threads, last) && !slices.Contains(p.guests, last) {
		last.state = dead
	}
	last.park()
	t.vacateSlot()
	t.takeOver(last)
	t.dirty = true
	return t.setVectors(t.vectors)
}

// takeOver makes the task the one that the kernel's thread stands for.
func (t *thread) takeOver(last *thread) {
	p := t.process
	t.where, t.debugRegs, t.singleStepped, t.cached = last.where, last.debugRegs, last.singleStepped, false
	p.holder, p.tracer.threads[p.pid] = t, t
}

func (p *process) Syscall(number uint64, args ...uint64) (uint64, error) {
	t, err := p.helper()
	if err != nil {
		return 0, err
	}
	if p.guise != nil {
		return p.guise.syscall(t, number, args)
	}
	return t.syscall(number, args...)
}

func (p *process) EndStep(task target.Task, intoHandler bool) {
	if t := task.(*thread); t.stepping {
		t.stepped(intoHandler)
	}
}

func (p *process) Repeat(left uint64) error {
	t := p.holder
	pc := t.pc()
	end, _ := t.repeating()
	if err := p.undivertRange(pc, 0); err != nil {
		return err
	}
	t.setRounds(t.rounds() - left)
	stepping := t.stepping
	t.stepping = false
	var err error
	for t.pc() == pc && t.state == stopped && err == nil && !slices.ContainsFunc(p.stops, isFault) { // a watch may stop it short
		err = t.stepOver(p.breaks[pc])
	}
	if t.pc() == end && t.rounds() == 0 { // otherwise a comparison has ended it early
		t.setPC(pc)
	}
	t.setRounds(t.rounds() + left)
	t.stepping = stepping
	if t.pc() == pc {
		t.passed = pc
	}
	return err
}

// writeProtected writes to a copy's shared mappings that the program cannot write to, which the kernel lets no debugger do.
func (p *process) writeProtected(addr uint64, data []byte) error {
	regions, err := p.regions()
	if err != nil {
		return err
	}
	regions = slices.DeleteFunc(regions, func(m target.Mapping) bool {
		return !m.Shared || m.Write || !m.Range().Overlaps(addr, uint64(len(data)))
	})
	for _, m := range regions {
		if _, err := p.Syscall(unix.SYS_MPROTECT, m.Start, m.End-m.Start, unix.PROT_READ|unix.PROT_WRITE); err != nil {
			return err
		}
	}
	err = p.writeRaw(addr, data)
	for _, m := range regions {
		_, failed := p.Syscall(unix.SYS_MPROTECT, m.Start, m.End-m.Start, protection(m))
		err = errors.Join(err, failed)
	}
	return err
}

func isFault(s target.Stop) bool { return s.Kind == target.Signal }

// skipped reports a system call that a copy has not made. Its stop is as good as the call's end.
func (t *thread) skipped(compat bool) {
	t.process.queue(target.Stop{Kind: target.SyscallEntry, Thread: t, ID: t.callNumber(), Compat: compat})
	t.where = atEvent
	t.cancelCall()
}
