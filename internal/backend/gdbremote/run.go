package gdbremote

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

// A report is a stop reply.
type report struct {
	kind   byte // T, W or X
	number int  // a signal of Linux's, or an exit status
	thread *thread
	fields map[string]string
}

func (p *Process) parseStop(reply string) report {
	r := report{kind: reply[0], number: int(rsp.Hex(reply[1:min(3, len(reply))])), fields: map[string]string{}}
	if r.kind == 'W' {
		status, _, _ := strings.Cut(reply[1:], ";")
		r.number = int(rsp.Hex(status))
		return r
	}
	if r.number = rsp.LinuxSignal(r.number); r.kind != 'X' {
		for field := range strings.SplitSeq(reply[min(3, len(reply)):], ";") {
			key, value, _ := strings.Cut(field, ":")
			r.fields[key] = value
		}
		r.kind, r.thread = 'T', p.thread(r.fields["thread"])
	}
	return r
}

// launch lets one thread step, or with nil lets all run, but for one that is to step.
func (p *Process) launch(alone *thread) error {
	var actions []string
	for _, t := range p.threads {
		action := "c"
		if t == alone || t == p.stepping {
			action = "s"
		}
		if t.signal != 0 && alone == nil {
			action, t.signal = fmt.Sprintf("%s%02x", strings.ToUpper(action), rsp.GDBSignal(t.signal)), 0
		}
		if action != "c" && (alone == nil || alone == t) {
			actions = append(actions, strings.TrimSuffix(action+":"+t.name, ":"))
		}
		t.packet, t.regs = "", nil
	}
	if alone == nil && (actions == nil || !p.isUserMode()) {
		actions = append(actions, "c")
	}
	request := "vCont;" + strings.Join(actions, ";")
	if action, _, _ := strings.Cut(actions[0], ":"); p.backward {
		request = "b" + strings.ToLower(action[:1])
	} else if p.features["vCont"] == "" {
		request = action
	}
	if err := p.usePhysical(false); err != nil {
		return err
	}
	p.running, p.listed, p.selected, p.mappings = true, false, nil, nil
	return p.Post(request)
}

// collect waits for the running target's stop reply, until a deadline that has been set.
func (p *Process) collect() (report, error) {
	for {
		reply, err := p.Receive()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return report{}, err
		case err != nil && p.qemu != 0 && p.Process != nil:
			return p.lostQEMU(err)
		case err != nil:
			return report{}, p.Fail(err)
		case len(reply) > 1 && reply[0] == 'O':
			text, _ := hex.DecodeString(reply[1:]) // as much as is sound
			_, _ = os.Stderr.Write(text)
		case len(reply) < 2 || !strings.ContainsAny(reply[:1], "TSWX"):
			return report{}, p.Fail(fmt.Errorf("it answered %.40q when it was told to run", reply))
		default:
			p.running = false
			return p.parseStop(reply), nil
		}
	}
}

// lostQEMU reports the end of a qemu-user that went without a word, as after exec or SIGKILL.
func (p *Process) lostQEMU(err error) (report, error) {
	status, ended := p.Ended(time.Second)
	switch {
	case !ended:
		return report{}, p.Fail(err)
	case status.Signaled():
		return report{kind: 'X', number: int(status.Signal())}, nil
	}
	return report{kind: 'W', number: status.ExitStatus()}, nil
}

// await is collect for a stop that must come soon.
func (p *Process) await() (report, error) {
	r, err := p.collect()
	if err != nil {
		err = p.Fail(err)
	}
	return r, err
}

func (p *Process) queue(s target.Stop) {
	s.Process = p
	p.stops = append(p.stops, s)
}

// digest queues what a stop reply means, if anything.
func (p *Process) digest(r report) error {
	t := r.thread
	switch _, vforkDone := r.fields["vforkdone"]; {
	case r.kind == 'W':
		p.queue(target.Stop{Kind: target.Exited, Status: r.number})
		return p.end("has exited")
	case r.kind == 'X':
		p.queue(target.Stop{Kind: target.Killed, Signal: r.number})
		return p.end("has been killed")
	case r.fields["fork"] != "" || r.fields["vfork"] != "":
		return p.forked(r)
	case vforkDone:
		return p.replant()
	case r.fields["exec"] != "":
		p.breaks, p.watches, p.opts.Exe, p.threads = map[uint64]string{}, map[int]*watch{}, "", []*thread{t}
		p.queue(target.Stop{Kind: target.Execed, Thread: t})
		return p.describe(t)
	case r.number == arch.SIGTRAP:
		return p.trapped(r)
	case r.number == 0:
	case (r.number == arch.SIGINT || r.number == arch.SIGSTOP) && (p.owed > 0 || p.isMachine() || p.opts.Interactive && p.qemu != 0 && r.number == arch.SIGINT):
		p.owed = max(p.owed-1, 0)
	default:
		p.signalled(t, r.number)
	}
	return nil
}

// isMachine reports whether the target is a whole machine, which has no signals.
func (p *Process) isMachine() bool { return !p.has("qXfer:auxv:read") }

func (p *Process) signalled(t *thread, signal int) {
	if t.signal = signal; p.isFatal(signal) {
		p.queue(target.Stop{Kind: target.Signalled, Thread: t, Signal: signal})
	}
}

// isFatal reports whether a signal will end the process. Where its handlers cannot be seen, those that dump core are taken to.
func (p *Process) isFatal(signal int) bool {
	if status, err := p.readFile(fmt.Sprintf("/proc/%d/status", p.pid)); err == nil {
		_, fatal := target.Disposition(string(status), signal)
		return fatal
	}
	return slices.Contains([]int{arch.SIGQUIT, arch.SIGTRAP, arch.SIGABRT, arch.SIGSYS}, signal) || isFault(signal)
}

// isFault reports whether a signal is one that an instruction raises each time that it is tried.
func isFault(signal int) bool {
	return slices.Contains([]int{arch.SIGILL, arch.SIGBUS, arch.SIGFPE, arch.SIGSEGV}, signal)
}

func (p *Process) trapped(r report) error {
	t := r.thread
	for _, key := range []string{"watch", "rwatch", "awatch"} {
		if r.fields[key] != "" {
			return p.watched(t, rsp.Hex(r.fields[key]))
		}
	}
	pc, err := t.pc()
	switch {
	case err != nil:
	case r.fields["replaylog"] != "", p.backward && p.breaks[pc] == "" && t != p.stepping:
		p.queue(target.Stop{Kind: target.Began, Thread: t})
	case p.breaks[pc] != "" || t == p.stepping:
		p.arrived(t, pc)
	case !p.isMachine() && r.fields["swbreak"] == "":
		p.signalled(t, arch.SIGTRAP)
	}
	return err
}

// arrived reports the breakpoint at which a thread is, and the end of its step.
func (p *Process) arrived(t *thread, pc uint64) {
	if p.breaks[pc] != "" {
		p.queue(target.Stop{Kind: target.Trap, Thread: t, Addr: pc})
	}
	if t == p.stepping {
		p.stepping = nil
		p.queue(target.Stop{Kind: target.Stepped, Thread: t, Addr: pc})
	}
}

// stepAlone runs one instruction of a thread, with whatever would stop it at once taken out by a packet. A signal that comes first waits.
func (p *Process) stepAlone(t *thread, remove string) (r report, err error) {
	if err := p.Do("%s", remove); err != nil {
		return r, err
	}
	for tries := 0; err == nil; tries++ {
		if err = p.launch(t); err == nil {
			r, err = p.await()
		}
		if err != nil || r.kind != 'T' || r.number == arch.SIGTRAP || r.thread != t || tries > 100 || isFault(r.number) {
			break
		}
		err = p.digest(r)
	}
	if err == nil && r.kind == 'T' {
		err = p.Do("Z%s", remove[1:])
	}
	return r, err
}

// pass gets a thread past the breakpoint whose hit it has reported.
func (p *Process) pass(t *thread) error {
	addr, byStub := t.passed, p.has("cqct-passes") && !t.called
	if t.passed, t.called = 0, false; p.breaks[addr] == "" || byStub {
		return nil
	}
	if pc, err := t.pc(); err != nil || pc != addr {
		return err
	}
	r, err := p.stepAlone(t, p.breaks[addr])
	if err != nil {
		return err
	}
	if r.kind != 'T' || r.number != arch.SIGTRAP || t == p.stepping || r.fields["watch"]+r.fields["awatch"]+r.fields["exec"]+r.fields["fork"]+r.fields["vfork"] != "" {
		return p.digest(r)
	}
	if p.backward { // where a breakpoint is not seen again
		pc, err := t.pc()
		p.arrived(t, pc)
		return err
	}
	return nil
}

// Resume implements target.Runner, as do Halt and Waiter.
func (p *Process) Resume() error {
	for _, t := range slices.Clone(p.threads) {
		if len(p.stops) == 0 && !p.running && t.passed != 0 {
			if err := p.pass(t); err != nil {
				return err
			}
		}
	}
	if len(p.stops) > 0 || p.running {
		return nil
	}
	if p.isGone() {
		return p.gone
	}
	return p.launch(nil)
}

// Halt interrupts the target. qemu-user does not listen while it runs, and takes a signal instead.
func (p *Process) Halt() error {
	if !p.running || p.Broken() != nil {
		return p.Broken()
	}
	err := p.SetDeadline(time.Now().Add(rsp.Timeout))
	if p.qemu != 0 {
		_ = syscall.Kill(p.qemu, syscall.SIGINT) // if it has ended, that is what will be read
	} else if err == nil {
		_, err = p.Stream.Write([]byte(rsp.Interrupt))
	}
	if p.owed++; err != nil {
		return p.Fail(err)
	}
	r, err := p.await()
	if err != nil {
		return err
	}
	err = p.digest(r)
	if p.isMachine() || p.has("cqct-passes") { // they forget an interrupt that came too late
		p.owed = 0
	}
	return err
}

// settleInterrupts takes those of ours that are still on their way, which would kill a process that we had left.
func (p *Process) settleInterrupts() error {
	for tries := 0; p.owed > 0 && !p.isGone() && tries < 3; tries++ {
		if err := p.lift(); err != nil {
			return err
		}
		if err := p.launch(p.threads[0]); err != nil {
			return err
		}
		if r, err := p.await(); err != nil {
			return err
		} else if r.number != arch.SIGTRAP {
			return p.digest(r)
		}
	}
	return nil
}

// Waiter returns the process itself.
func (p *Process) Waiter() target.Waiter { return p }

// Wait implements target.Waiter.
func (p *Process) Wait([]target.Runner) (target.Stop, error) {
	for {
		if p.alarm.take(target.ErrWoken) {
			return target.Stop{}, target.ErrWoken
		}
		if err := p.Broken(); err != nil {
			return target.Stop{}, err
		}
		if err := p.Resume(); err != nil {
			return target.Stop{}, err
		}
		if len(p.stops) > 0 {
			s := p.stops[0]
			if p.stops = p.stops[1:]; s.Kind == target.Trap || s.Kind == target.Stepped {
				s.Thread.(*thread).passed = s.Addr
			}
			return s, nil
		}
		if p.alarm.take(target.ErrNudged) {
			return target.Stop{}, target.ErrNudged
		}
		p.alarm.listen(p.Stream)
		r, err := p.collect()
		if p.alarm.listen(nil); err == nil {
			err = p.digest(r)
		}
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return target.Stop{}, err
		}
	}
}

// An alarm ends a wait for the target from another goroutine, by way of the stream's deadline.
type alarm struct {
	sync.Mutex
	reasons map[error]bool
	stream  rsp.Stream // that is being waited on
}

func (a *alarm) take(reason error) bool {
	a.Lock()
	defer a.Unlock()
	defer delete(a.reasons, reason)
	return a.reasons[reason]
}

func (a *alarm) raise(reason error) {
	a.Lock()
	defer a.Unlock()
	a.reasons[reason] = true
	a.update()
}

func (a *alarm) listen(stream rsp.Stream) {
	a.Lock()
	defer a.Unlock()
	a.stream = stream
	a.update()
}

func (a *alarm) update() {
	var deadline time.Time
	if len(a.reasons) > 0 {
		deadline = time.Now()
	}
	if a.stream != nil {
		_ = a.stream.SetDeadline(deadline) // if it is closed, so is the wait
	}
}

// Wake implements target.Waiter.
func (p *Process) Wake() { p.alarm.raise(target.ErrWoken) }

// Nudge implements target.Nudger.
func (p *Process) Nudge() { p.alarm.raise(target.ErrNudged) }

// StepNext implements target.Stepper.
func (p *Process) StepNext(t target.Thread) {
	p.stepping, _ = t.(*thread)
	p.stops = slices.DeleteFunc(p.stops, func(s target.Stop) bool { return s.Kind == target.Stepped })
}

// Reverse implements target.Reverser.
func (p *Process) Reverse(on bool) error {
	if on && (!p.has("ReverseStep") || !p.has("ReverseContinue")) {
		return fmt.Errorf("the stub cannot run backwards: %w", errors.ErrUnsupported)
	}
	p.backward = on
	return nil
}
