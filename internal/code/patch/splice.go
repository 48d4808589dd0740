package patch

import (
	"slices"

	"github.com/cqct/cqct/internal/arch/x86"
	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/target"
)

// A Call is what a splice does at a probe.
type Call struct {
	Handler uint64
	// Data is put just before the address that the handler goes back to, where that can read it.
	Data []byte
}

// Room returns a bound on the size of the code for a layout, given the call at each of its probes.
func (l *Layout) Room(calls []Call) (size int) {
	const perCall, perCopy = 64, 20
	for _, c := range calls {
		size += perCall + len(c.Data)
	}
	for _, c := range l.covers {
		size += perCopy*len(c.insts) + jumpLen
	}
	return size
}

// Assemble returns the splice as it must be at an address. The function has moved by bias
// from where it was laid out, and the process has the threads' frames at shared.
func (l *Layout) Assemble(at, bias, shared uint64, calls []Call) (*target.Splice, error) {
	w := &spliceWriter{Assembler: x.New(at - bias), bias: bias, shared: shared, splice: &target.Splice{At: at}}
	starts := map[uint64]x.Label{}
	for _, c := range l.covers {
		starts[c.insts[0].Addr] = w.Here()
		w.copy(c, l.Probes, calls)
	}
	code, err := w.Assemble()
	if err != nil {
		return nil, err
	}
	s := w.splice
	s.Code, s.Size = code, len(code)
	for i, label := range w.marks {
		s.Marks[i].Offset = w.Offset(label)
	}
	for _, addr := range l.Probes {
		s.Probes = append(s.Probes, addr+bias)
	}
	for _, c := range l.covers {
		placed, err := l.jumps(c, bias, func(addr uint64) uint64 { return w.Addr(starts[addr]) })
		if err != nil {
			return nil, err
		}
		s.Covers = append(s.Covers, placed)
	}
	return s, nil
}

// jumps returns what takes the place of a cover, given where the copy of each starts.
func (l *Layout) jumps(c cover, bias uint64, copyOf func(uint64) uint64) (target.Cover, error) {
	const shortJump = 0xeb
	addr := c.insts[0].Addr
	placed := target.Cover{Addr: addr + bias}
	for _, in := range c.insts {
		placed.Before = append(placed.Before, in.Bytes...)
	}
	placed.Len = len(placed.Before)
	a := x.New(addr)
	if i := slices.IndexFunc(l.covers, func(o cover) bool { return o.relay == addr }); i >= 0 {
		a.Bytes(shortJump, byte(l.covers[i].insts[0].Addr+target.RelayOffset-(addr+shortJumpLen)))
	} else {
		a.Jmp(x.Abs(copyOf(addr)))
	}
	if c.relay != 0 {
		a.Jmp(x.Abs(copyOf(c.relay)))
		placed.Relay = c.relay + bias
	}
	var err error
	placed.After, err = a.Assemble()
	return placed, err
}

// A spliceWriter works in the addresses of the layout.
type spliceWriter struct {
	*x.Assembler
	bias, shared uint64
	splice       *target.Splice
	marks        []x.Label
}

func (w *spliceWriter) mark(m target.Mark) {
	m.PC += w.bias
	w.splice.Marks, w.marks = append(w.splice.Marks, m), append(w.marks, w.Here())
}

// copy emits the instructions of a cover, with the calls at its probes.
func (w *spliceWriter) copy(c cover, probes []uint64, calls []Call) {
	for _, in := range c.insts {
		i, probed := slices.BinarySearch(probes, in.Addr)
		if probed {
			w.call(in.Addr, calls[i])
		}
		w.mark(target.Mark{PC: in.Addr, Passed: probed})
		switch {
		case in.Flow == x86.Jump:
			w.Jmp(x.Abs(in.Target))
		case in.Flow == x86.Branch:
			w.Jcc(x.Cond(in.Cond), x.Abs(in.Target))
		case in.Flow == x86.Call: // it must return to the program's own code
			back := w.NewLabel()
			w.Push(x.Rel(back))
			w.mark(target.Mark{PC: in.Target})
			w.Jmp(x.Abs(in.Target))
			w.Bind(back)
			w.Quad(in.End() + w.bias)
			w.splice.Calls = true
			return
		case in.Disp != 0:
			w.Relocated(in.Bytes, in.Disp, x.Abs(in.Relative()))
		default:
			w.Bytes(in.Bytes...)
		}
		if in.Ends {
			return
		}
	}
	end := c.insts[len(c.insts)-1].End()
	w.mark(target.Mark{PC: end})
	w.Jmp(x.Abs(end))
}

// call emits the way to a handler and back. The gs base is a small offset, and the shared memory's address is
// in the instruction. So in a thread that has no frame, or a gs base of its own, the first store faults.
func (w *spliceWriter) call(pc uint64, c Call) {
	handler, back := w.NewLabel(), w.NewLabel()
	w.mark(target.Mark{PC: pc, Own: true})
	w.StoreGS(w.shared + target.FrameRAX)
	w.mark(target.Mark{PC: pc, Own: true, Borrowed: 1})
	w.LoadGS(w.shared + target.FrameSelf)
	w.Mov(x.At(x.RAX, target.FrameRSP), x.RSP)
	w.mark(target.Mark{PC: pc, Own: true, Borrowed: 2})
	w.Mov(x.RSP, x.RAX)
	w.Lea(x.RAX, x.Rel(back))
	w.Mov(x.At(x.RSP, target.FrameBack), x.RAX)
	w.Jmp(x.Rel(handler))
	w.Bind(handler)
	w.Quad(c.Handler)
	w.Bytes(c.Data...)
	w.Bind(back)
	w.mark(target.Mark{PC: pc, Own: true, Passed: true, Borrowed: 2})
	w.Mov(x.RAX, x.At(x.RSP, target.FrameRAX))
	w.Mov(x.RSP, x.At(x.RSP, target.FrameRSP))
}
