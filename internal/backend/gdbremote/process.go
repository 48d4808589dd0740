// Package gdbremote is the back end for whatever speaks GDB's remote protocol: gdbserver, QEMU, cqct serve.
package gdbremote

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

// Options say what a stub is to run, and where the files are.
type Options struct {
	// Argv is a program for the stub to launch, or Pid a process for it to attach to. With neither, it has a target already.
	Argv []string
	Pid  int

	Exe, Sysroot string

	// Interactive takes SIGINT in a program of ours to come from the terminal, and to be meant for us.
	Interactive bool
}

// A Process is the target of a stub: a process, or a whole machine with a thread for each processor.
type Process struct {
	// Thumb says whether the code at an address is Thumb.
	Thumb func(addr uint64) bool

	*rsp.Stub
	opts     Options
	features map[string]string
	regs     *rsp.Description
	chunk    int  // how many bytes one packet can read
	pid      int  // as the stub knows it, or 0
	qemu     int  // the id of qemu-user on this machine, or 0
	launched bool // it ends with us
	physical bool // the stub takes addresses to be physical
	gone     error
	auxv     map[uint64]uint64
	mappings []target.Mapping

	threads  []*thread
	listed   bool    // they are all known
	selected *thread // by Hg

	running  bool
	backward bool
	stepping *thread
	owed     int // interrupts that have yet to be reported
	stops    []target.Stop
	breaks   map[uint64]string // by the packet that removes each
	watches  map[int]*watch
	lastID   int

	alarm alarm
}

// Dial connects to a stub at an address of rsp.Dial's.
func Dial(addr string, opts Options) (*Process, error) {
	stub, err := rsp.Dial(addr)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", addr, err)
	}
	p, err := open(stub, opts, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot debug through %s: %w", addr, err)
	}
	return p, nil
}

// Open is Dial for a stub that has been reached already.
func Open(stub *rsp.Stub, opts Options) (*Process, error) { return open(stub, opts, 0) }

func open(stub *rsp.Stub, opts Options, qemu int) (*Process, error) {
	p := &Process{Stub: stub, opts: opts, qemu: qemu, launched: qemu != 0 || opts.Argv != nil, breaks: map[uint64]string{}, watches: map[int]*watch{}}
	p.alarm.reasons = map[error]bool{}
	err := p.greet()
	if err == nil {
		err = p.find()
	}
	if err != nil {
		return nil, errors.Join(err, stub.Hangup(0))
	}
	return p, nil
}

// greet agrees on the features. What a stub does not offer is never sent, since some answer that badly.
func (p *Process) greet() error {
	reply, err := p.Ask("qSupported:multiprocess+;swbreak+;hwbreak+;fork-events+;vfork-events+;exec-events+;vContSupported+;cqct-passes+;xmlRegisters=i386")
	if strings.HasPrefix(reply, "T0") { // a machine that was running says that we have stopped it
		reply, err = p.Answer()
	}
	p.features = map[string]string{}
	for feature := range strings.SplitSeq(reply, ";") {
		if name, value, ok := strings.Cut(feature, "="); ok {
			p.features[name] = value
		} else if name, ok := strings.CutSuffix(feature, "+"); ok {
			p.features[name] = "+"
		}
	}
	if p.chunk = max(64, int(min(rsp.Hex(cmp.Or(p.features["PacketSize"], "190")), 1<<18)/2)); p.chunk > target.PageSize {
		p.chunk &^= target.PageSize - 1
	}
	if err == nil && p.has("QStartNoAckMode") {
		err = p.Do("QStartNoAckMode")
		p.NoAck = err == nil
	}
	if err == nil {
		p.features["vCont"], err = p.Ask("vCont?")
	}
	return err
}

func (p *Process) has(feature string) bool { return p.features[feature] != "" }

// find starts or attaches to the target if it is to, and learns what it is.
func (p *Process) find() error {
	request := "?"
	if p.opts.Argv != nil {
		request = "vRun"
		for _, arg := range p.opts.Argv {
			request += ";" + hex.EncodeToString([]byte(arg))
		}
	} else if p.opts.Pid != 0 {
		if reply, _ := p.Ask("?"); strings.HasPrefix(reply, "T") { // it may be attached already
			if p.parseStop(reply); p.pid != p.opts.Pid {
				return fmt.Errorf("it serves process %d, not %d", p.pid, p.opts.Pid)
			}
			p.opts.Pid = 0
			return p.find()
		}
		request = fmt.Sprintf("vAttach;%x", p.opts.Pid)
	}
	if request != "?" {
		if err := p.Do("!"); err != nil {
			return fmt.Errorf("it can only serve the target that it was started with (%w)", err)
		}
	}
	reply, err := p.Ask("%s", request)
	switch why, told := strings.CutPrefix(reply, "E."); {
	case err != nil:
		return err
	case told:
		return errors.New(why)
	case request == "?" && strings.HasPrefix(reply, "W"):
		return errors.New("the stub has no target; name a process or a program for it")
	case !strings.HasPrefix(reply, "T") && !strings.HasPrefix(reply, "S"):
		return fmt.Errorf("the stub answered %.40q to %.7s", reply, request)
	}
	first := p.parseStop(reply)
	if err := p.describe(first.thread); err != nil {
		return err
	}
	if p.qemu == 0 && p.isUserMode() {
		if local, ok := p.Stream.(*net.UnixConn); ok {
			p.qemu, _ = rsp.Peer(local)
		}
	} else if attached, _ := p.Ask("qAttached%s", p.suffix(":")); attached == "0" {
		p.launched = true
	}
	return p.Broken()
}

// isUserMode reports whether the stub is qemu-user, which has a process but no files.
func (p *Process) isUserMode() bool {
	return p.qemu != 0 || p.has("qXfer:auxv:read") && !p.has("QStartNoAckMode")
}

// suffix names the process in a request, if the stub wants that.
func (p *Process) suffix(separator string) string {
	if !p.has("multiprocess") {
		return ""
	}
	return fmt.Sprintf("%s%x", separator, p.pid)
}

// describe learns of a program that is new to us.
func (p *Process) describe(t *thread) (err error) {
	if err := p.choose(t); err != nil {
		return err
	}
	if p.regs, err = p.Describe(); err == nil && p.regs.Arch == nil {
		return fmt.Errorf("its target is %s, and cqct knows x86-64, i386, ARM, AArch64, RISC-V 64 and big-endian MIPS64", cmp.Or(p.regs.Name, "of an unnamed kind"))
	}
	if p.auxv = map[uint64]uint64{}; err == nil && p.has("qXfer:auxv:read") {
		var data []byte
		data, err = p.Transfer("auxv", "")
		p.auxv = target.ParseAuxv(data, p.regs.Arch)
	}
	return err
}

// Arch implements target.Process, as do Pid, Auxv, Read and Close.
func (p *Process) Arch() *arch.Arch { return p.regs.Arch }

// Pid returns the id that the process has on its own machine.
func (p *Process) Pid() int { return cmp.Or(p.qemu, p.pid) }

// Auxv returns the auxiliary vector, which is empty for a whole machine.
func (p *Process) Auxv() (map[uint64]uint64, error) { return p.auxv, nil }

func (p *Process) Read(addr uint64, data []byte) error { return p.read(addr, data, false) }

// ReadPhysical reads a machine's memory by its physical addresses.
func (p *Process) ReadPhysical(addr uint64, data []byte) error { return p.read(addr, data, true) }

func (p *Process) usePhysical(on bool) error {
	if p.isGone() || on == p.physical {
		return p.gone
	}
	mode := 0
	if on {
		mode = 1
	}
	err := p.Do("Qqemu.PhyMemMode:%d", mode)
	if err == nil {
		p.physical = on
	}
	return err
}

// read has several requests under way at once, if the stub does without acknowledgements.
func (p *Process) read(addr uint64, data []byte, physical bool) error {
	const window = 8
	if err := p.usePhysical(physical); err != nil {
		return err
	}
	fault := &target.Fault{Op: "read", Addr: addr, Size: len(data)}
	if last := addr + uint64(len(data)) - 1; len(data) > 0 && (last < addr || !physical && p.Arch().ABI.Ptr == 4 && last>>32 != 0) {
		return fault
	}
	for done := 0; done < len(data); {
		var requests []string
		for at := done; at < len(data) && (len(requests) == 0 || p.NoAck && len(requests) < window); at += p.chunk {
			requests = append(requests, fmt.Sprintf("m%x,%x", addr+uint64(at), min(p.chunk, len(data)-at)))
		}
		if err := p.Post(requests...); err != nil {
			return err
		}
		start, whole := done, true
		for range requests {
			reply, err := p.Answer()
			if err != nil {
				return err
			}
			if want := min(p.chunk, len(data)-done); whole && !rsp.Refused(reply) {
				if len(reply) > 2*want || decodeHex(data[done:], reply) != nil {
					return p.Fail(fmt.Errorf("it answered %.40q to a read", reply))
				}
				done, whole = done+len(reply)/2, len(reply) == 2*want
			} else {
				whole = false
			}
		}
		if done == start {
			return fault
		}
	}
	return nil
}

func decodeHex(to []byte, text string) error {
	_, err := hex.Decode(to, []byte(text))
	return err
}

// Write implements target.Writer.
func (p *Process) Write(addr uint64, data []byte) error {
	if err := p.usePhysical(false); err != nil {
		return err
	}
	at := addr
	for part := range slices.Chunk(data, p.chunk-24) {
		if err := p.Do("M%x,%x:%x", at, len(part), part); err != nil {
			return cmp.Or[error](p.Broken(), &target.Fault{Op: "write", Addr: addr, Size: len(data), Reason: "not mapped, or the stub will not write there"})
		}
		at += uint64(len(part))
	}
	return nil
}

// Monitor runs one of the stub's own commands, and returns what it prints.
func (p *Process) Monitor(command string) (string, error) {
	var text []byte
	reply, err := p.Ask("qRcmd,%x", command)
	for ; err == nil && reply != "OK"; reply, err = p.Answer() {
		part, bad := hex.DecodeString(strings.TrimPrefix(reply, "O"))
		if text = append(text, part...); reply == "" || bad != nil || len(text) > rsp.MaxPacket {
			return string(text), errors.New("the stub has no such command")
		}
		if reply[0] != 'O' {
			break
		}
	}
	return string(text), err
}

func (p *Process) isGone() bool { return p.gone != nil }

// end records that the target can no longer be used, and lets the stub go.
func (p *Process) end(why string) error {
	if p.isGone() {
		return nil
	}
	p.gone, p.threads, p.listed, p.running = fmt.Errorf("the target %s", why), nil, true, false
	if p.qemu != 0 && why == detached { // the program is QEMU, which runs on
		return p.Stub.Close()
	}
	return p.Hangup(2 * time.Second)
}

const detached = "has been detached"

// Detach implements target.Runner, as does Kill.
func (p *Process) Detach() error {
	if p.isGone() {
		return nil
	}
	err := cmp.Or(p.Halt(), p.usePhysical(false))
	if p.isGone() {
		return err
	}
	err = cmp.Or(err, p.settleInterrupts(), p.lift(), p.Do("D%s", p.suffix(";")))
	return errors.Join(err, p.end(detached))
}

// Kill ends the process, or the machine.
func (p *Process) Kill() error {
	switch {
	case p.isGone():
		return nil
	case p.qemu != 0 && p.Process != nil:
		_ = p.Process.Kill() // it may have ended
	case p.Halt() != nil || p.isGone():
	case p.has("multiprocess") && p.NoAck:
		_ = p.Do("vKill;%x", p.pid) // a stub may leave without a word
	default:
		_ = p.Post("k")
	}
	return p.end("has been killed")
}

// Close ends a target that was launched, and leaves any other running.
func (p *Process) Close() error {
	if !p.launched && p.Broken() == nil {
		return p.Detach()
	}
	if p.isGone() && p.qemu != 0 && p.Process != nil {
		_ = p.Process.Kill() // one that was detached; it may have ended
	}
	return p.Kill()
}
