package gdbremote

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

type thread struct {
	p    *Process
	name string // in packets; empty if the stub has no threads
	id   int

	packet string // the reply to g, or empty
	regs   *arch.Regs
	signal int    // to deliver, by Linux's numbers
	passed uint64 // a breakpoint whose hit has been reported
	called bool   // it has since run a call, so the stub has forgotten that hit
}

// thread returns the one that a packet names.
func (p *Process) thread(name string) *thread {
	process, id, both := strings.Cut(strings.TrimPrefix(name, "p"), ".")
	if !both {
		id = process
	} else if p.pid == 0 {
		p.pid = int(rsp.Hex(process))
	}
	number := int(rsp.Hex(cmp.Or(id, "1")))
	for _, t := range p.threads {
		if name == "" || t.id == number {
			return t
		}
	}
	t := &thread{p: p, name: name, id: number}
	p.threads, p.pid = append(p.threads, t), cmp.Or(p.pid, t.id)
	return t
}

// Threads implements target.Process.
func (p *Process) Threads() []target.Thread {
	const most = 1 << 16
	now := map[*thread]bool{}
	for request := "qfThreadInfo"; !p.listed && !p.running; request = "qsThreadInfo" {
		reply, _ := p.Ask("%s", request) // the next request will fail too
		names, more := strings.CutPrefix(reply, "m")
		p.listed = !more || names == ""
		for name := range strings.SplitSeq(names, ",") {
			if p.listed {
				break
			}
			t := p.thread(name)
			p.listed, now[t] = now[t] || len(now) == most, true // a list that repeats itself would not end
		}
	}
	if len(now) > 0 {
		p.threads = slices.DeleteFunc(p.threads, func(t *thread) bool { return !now[t] })
	}
	all := make([]target.Thread, len(p.threads))
	for i, t := range p.threads {
		all[i] = t
	}
	return all
}

// choose makes t the thread whose registers the stub gives.
func (p *Process) choose(t *thread) error {
	if p.isGone() || p.selected == t || t.name == "" {
		return p.gone
	}
	if err := p.Do("Hg%s", t.name); err != nil {
		return cmp.Or(p.Broken(), fmt.Errorf("thread %d has ended", t.id))
	}
	p.selected = t
	return nil
}

func (t *thread) ID() int { return t.id }

// raw returns the bytes of a register, or nil if the stub does not have it.
func (t *thread) raw(r rsp.Register) (_ []byte, err error) {
	if t.packet == "" {
		if err := t.p.choose(t); err != nil {
			return nil, err
		}
		if t.packet, err = t.p.Ask("g"); err != nil || rsp.Refused(t.packet) {
			t.packet = ""
			return nil, cmp.Or(err, fmt.Errorf("the stub does not give the registers of thread %d", t.id))
		}
	}
	var text string
	if 2*(r.Offset+r.Size) <= len(t.packet) {
		text = t.packet[2*r.Offset:][:2*r.Size]
	} else if err = t.p.choose(t); err == nil {
		text, err = t.p.Ask("p%x", r.Number)
	}
	data := make([]byte, r.Size)
	if len(text) != 2*r.Size || decodeHex(data, text) != nil {
		return nil, err
	}
	return data, nil
}

// Regs leaves out those that would each cost a request, but for the thread pointer.
func (t *thread) Regs() (*arch.Regs, error) {
	if t.regs != nil {
		return t.regs, nil
	}
	a, regs := t.p.Arch(), new(arch.Regs)
	for _, ours := range a.Registers {
		if !ours.General() {
			continue
		}
		r, ok := t.p.regs.Find(ours.Name)
		if !ok || r.Size > 8 || t.packet != "" && 2*r.Offset >= len(t.packet) {
			continue
		}
		data, err := t.raw(r)
		if err != nil {
			return nil, err
		}
		if data != nil {
			regs.Set(ours.Number, ctype.Uint(data, a.ABI.Big))
		}
	}
	if _, ok := regs.Get(a.PC); !ok {
		return nil, t.p.Fail(fmt.Errorf("it answered %.40q for the registers", t.packet))
	}
	t.regs = regs
	return regs, nil
}

// find returns the stub's registers that make up one of ours, and their bytes.
func (t *thread) find(r arch.Register) (parts []rsp.Register, all []byte, _ error) {
	if parts = t.p.regs.Parts(r.Name); parts == nil {
		return nil, nil, fmt.Errorf("the stub has no register %s", r.Name)
	}
	for _, part := range parts {
		data, err := t.raw(part)
		if data == nil {
			return nil, nil, cmp.Or(err, fmt.Errorf("the stub does not give %s", r.Name))
		}
		all = append(all, data...)
	}
	return parts, all, nil
}

// WideReg implements target.WideRegs. It gives any register.
func (t *thread) WideReg(r arch.Register) ([]byte, error) {
	_, data, err := t.find(r)
	return data[:min(len(data), r.Size)], err
}

// SetWideReg implements target.WideRegWriter.
func (t *thread) SetWideReg(r arch.Register, value []byte) error {
	parts, data, err := t.find(r)
	if err != nil {
		return err
	}
	if t.p.Arch().ABI.Big {
		copy(data[max(len(data)-len(value), 0):], value)
	} else {
		copy(data, value)
	}
	for _, part := range parts {
		if err := t.setRaw(part, data[:part.Size]); err != nil {
			return err
		}
		data = data[part.Size:]
	}
	return nil
}

func (t *thread) setRaw(theirs rsp.Register, data []byte) (err error) {
	if err := t.p.choose(t); err != nil {
		return err
	}
	if from := 2 * theirs.Offset; from+2*len(data) <= len(t.packet) {
		packet := fmt.Sprintf("%s%x%s", t.packet[:from], data, t.packet[from+2*len(data):])
		if t.p.Arch() != arch.MIPS64 && t.p.Do("P%x=%x", theirs.Number, data) == nil {
			t.packet = packet
			return nil
		}
		if err = t.p.Do("G%s", strings.ReplaceAll(packet, "x", "0")); err == nil {
			t.packet = packet
		}
		return err
	}
	return t.p.Do("P%x=%x", theirs.Number, data)
}

// SetReg implements target.RegWriter.
func (t *thread) SetReg(n int, v uint64) error {
	a := t.p.Arch()
	r := a.Numbered(n)
	value := make([]byte, r.Size)
	ctype.PutUint(value, v, a.ABI.Big)
	err := t.SetWideReg(r, value)
	if err == nil && t.regs != nil {
		t.regs.Set(n, v)
	}
	return err
}

// Siginfo implements target.Signaller.
func (t *thread) Siginfo() *target.Siginfo {
	if t.signal == 0 {
		return nil
	}
	if t.p.has("qXfer:siginfo:read") && t.p.choose(t) == nil {
		if data, err := t.p.Transfer("siginfo", ""); err == nil && target.ParseSiginfo(data, t.p.Arch()) != nil {
			return target.ParseSiginfo(data, t.p.Arch())
		}
	}
	return &target.Siginfo{Number: t.signal}
}

func (t *thread) pc() (uint64, error) {
	regs, err := t.Regs()
	if err != nil {
		return 0, err
	}
	return regs.Values[t.p.Arch().PC], nil
}
