package check

import (
	"errors"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// free may write nothing that the check reads, and leave the damage to the block's next owner. So the call itself counts as a store.

// freed is the new value of a block that has been.
const freed = "freed"

const (
	maxFrees      = 256 // calls that are looked at in one replay, since each stops it
	firstArgument = 5   // rdi
)

// trapFrees reports the calls of glibc's free whose blocks are watched. It returns nil if the program has no such function.
func (v *interval) trapFrees(saw func(f *control.Frame, block span) error) *control.Breakpoint {
	free, _ := v.t.Program.LookSym("__libc_free") // a stripped static program has no name for it
	if free == nil {
		return nil
	}
	var trap *control.Breakpoint
	calls := 0
	trap, err := v.t.When(free.Addr, nil, func(*control.Frame) error {
		calls++
		if calls > maxFrees {
			return trap.Remove()
		}
		f, err := v.t.Top(nil)
		if err != nil {
			return err
		}
		regs, err := f.Thread.Regs()
		if err != nil {
			return err
		}
		block := v.blockAt(regs.Values[firstArgument])
		if block.firstIn(v.spans) == 0 {
			return nil
		}
		return saw(f, block)
	})
	if err != nil { // libc was not loaded yet
		return nil
	}
	return trap
}

// skipFree makes the call that a frame has just entered one of free(NULL).
func skipFree(f *control.Frame) error {
	thread, ok := f.Thread.(target.RegWriter)
	if !ok {
		return errors.ErrUnsupported
	}
	return thread.SetReg(firstArgument, 0)
}

// blockAt returns the usable bytes of a chunk, by the size in its header.
func (v *interval) blockAt(addr uint64) span {
	const word, flags = 8, 7
	header := make([]byte, word)
	if v.t.Read(addr-word, header) != nil {
		return span{}
	}
	return span{addr, addr + max(ctype.Uint(header, false)&^flags, word) - word}
}

// firstIn returns the lowest address of a span that is in some others, or 0.
func (s span) firstIn(spans []span) uint64 {
	i := firstAbove(spans, s.low)
	if i == len(spans) || spans[i].low >= s.high {
		return 0
	}
	return max(s.low, spans[i].low)
}

// freedPart returns the one part of a call of free, if its block is in some spans.
func (v *interval) freedPart(w *write, spans []span) []part {
	at := w.block.firstIn(spans)
	if at == 0 {
		return nil
	}
	block := target.Object{Type: v.t.Program.Model().Bases[ctype.UChar], Addr: w.block.low}
	return []part{{at, field{"the block", block, 1}, v.around(w, w.block.low)}}
}
