package gdbremote

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

// Call implements target.Caller. Whether the other threads run meanwhile is up to the stub.
func (p *Process) Call(caller target.Thread, back uint64, prepare, collect func() error) (err error) {
	t := caller.(*thread)
	if _, err := t.Regs(); err != nil {
		return err
	}
	floats := map[rsp.Register][]byte{} // those that the packet lacks
	for _, r := range p.Arch().Registers {
		for _, part := range p.regs.Parts(r.Name) {
			if 2*part.Offset >= len(t.packet) && !r.General() && floats[part] == nil {
				floats[part], _ = t.raw(part) // what it does not give cannot be restored
			}
		}
	}
	packet, passed, signal, stops, ours := t.packet, t.passed, t.signal, p.stops, p.breaks[back] == ""
	t.passed, t.signal, p.stops = 0, 0, nil
	defer func() {
		if p.isGone() {
			return
		}
		if ours {
			err = errors.Join(err, p.Unbreak(back))
		}
		err = errors.Join(err, p.choose(t), p.Do("G%s", strings.ReplaceAll(packet, "x", "0")))
		t.packet, t.regs, t.passed, t.called, t.signal, p.stops = "", nil, passed, true, signal, stops
		for r, value := range floats {
			if value != nil {
				err = errors.Join(err, t.setRaw(r, value))
			}
		}
	}()
	if _, restarts := p.regs.Find(p.Arch().Numbered(arch.OrigAX).Name); restarts {
		if err := t.SetReg(arch.OrigAX, math.MaxUint64); err != nil {
			return err
		}
	}
	if err := p.Break(back); err != nil {
		return err
	}
	for err = prepare(); err == nil; {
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
