package gdbremote

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// Call implements target.Caller. Whether the other threads run meanwhile is up to the stub.
func (p *Process) Call(caller target.Thread, back uint64, prepare, collect func() error) (err error) {
	t := caller.(*thread)
	if _, err := t.Regs(); err != nil {
		return err
	}
	floats := map[arch.Register][]byte{}
	for _, r := range p.Arch().Registers {
		if theirs, ok := p.regs.Find(r.Name); ok && 2*theirs.Offset >= len(t.packet) && !r.General() {
			floats[r], _ = t.WideReg(r) // what it does not give cannot be restored
		}
	}
	packet, passed, signal, stops, ours := t.packet, t.passed, t.signal, p.stops, p.breaks[back] == ""
	t.passed, t.signal, p.stops = 0, 0, nil
	defer func() {
		if p.gone != nil {
			return
		}
		if ours {
			err = errors.Join(err, p.Unbreak(back))
		}
		err = errors.Join(err, p.choose(t), p.Do("G%s", strings.ReplaceAll(packet, "x", "0")))
		t.packet, t.regs, t.passed, t.signal, p.stops = "", nil, passed, signal, stops
		for r, value := range floats {
			if value != nil {
				err = errors.Join(err, t.SetWideReg(r, value))
			}
		}
	}()
	if _, restarts := p.regs.Find(p.Arch().Numbered(arch.OrigAX).Name); restarts {
		err = t.SetReg(arch.OrigAX, math.MaxUint64)
	}
	for err = cmp.Or(err, p.Break(back), prepare()); err == nil; {
		var stop target.Stop
		switch stop, err = p.Wait(nil); {
		case errors.Is(err, target.ErrNudged):
			err = nil
		case err != nil:
			return errors.Join(err, p.Halt())
		case stop.Kind == target.Trap && stop.Addr == back && stop.Thread == t:
			return collect()
		case stop.Kind == target.Signalled:
			return fmt.Errorf("the call received %s, and was abandoned", arch.SignalName(stop.Signal))
		case stop.Thread == nil:
			p.queue(stop)
			return errors.New("the program ended during the call")
		}
	}
	return err
}
