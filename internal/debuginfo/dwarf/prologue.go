package dwarf

import (
	"cmp"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
)

// AfterPrologue returns the first address in a function at which its parameters can be read.
// That is where the line table says that the prologue ends. gcc does not say: its optimised code is
// described from the entry on, and in the rest the prologue is the first statement.
func (e Entry) AfterPrologue() uint64 {
	entry, _ := e.EntryPC()
	if e.Tag() != TagSubprogram {
		return entry
	}
	marked, second := e.prologueRows(entry)
	some, all := e.spills()
	switch {
	case all, marked != 0 && e.unoptimisedByClang():
		return cmp.Or(marked, second, entry)
	case marked != 0:
		return e.reachedOnce(entry, marked, some)
	}
	return entry
}

// prologueRows returns the address that is marked as the prologue's end and that of the second statement. Either may be 0.
func (e Entry) prologueRows(entry uint64) (marked, second uint64) {
	ranges := e.Ranges()
	for i, row := range e.Unit.Lines().From(entry) {
		switch {
		case row.End || !within(ranges, row.Addr):
			return 0, second
		case row.PrologueEnd:
			return row.Addr, second
		case i > 0 && second == 0 && row.Stmt && row.Line != 0:
			second = row.Addr
		}
	}
	return 0, second
}

// spills reports whether some of a function's parameters have a fixed place in its frame, and whether all have, as in code that is not optimised.
func (e Entry) spills() (some, all bool) {
	gcc, others := e.Unit.byGCC(), false
	for c := range e.contents {
		location := c.Attr(AttrLocation)
		switch {
		case c.Tag() != TagParameter:
		case location.InFrame():
			some = true
		case location.Present() || !gcc:
			others = true
		}
	}
	if some {
		return true, !others && !e.describesCalls() && !e.Unit.optimisedByGCC()
	}
	return false, !others && !e.describesCalls() && !e.Unit.abbrevs.lists
}

// unoptimisedByClang reports whether clang has left function e as it was. In DWARF 5 it would otherwise describe the calls.
func (e Entry) unoptimisedByClang() bool {
	return e.Unit.version >= 5 && !e.describesCalls() && !e.IsRust() && e.Unit.byLLVM()
}

// describesCalls reports whether LLVM lists the calls that function e makes, which it does only when it optimises.
func (e Entry) describesCalls() bool {
	const allCalls, gnuAllCallSites = 0x7a, 0x2117
	return (e.Has(allCalls) || e.Has(gnuAllCallSites)) && !e.Unit.byGCC()
}

// InFrame reports whether a location is one place in memory throughout, counted from the frame or from a register.
func (v Value) InFrame() bool {
	code := v.Block
	return len(code) > 0 && (code[0] == opFbreg || code[0]-opBreg0 < 32 && code[len(code)-1] != opStackValue)
}

// reachedOnce returns the marked end of the prologue if each call passes it once. An optimiser may leave the mark
// after a branch, or inside a loop. An earlier address is then taken: the entry, unless the frame must be there.
func (e Entry) reachedOnce(entry, marked uint64, needsFrame bool) uint64 {
	file := e.Unit.data.File
	if file.Arch != arch.AMD64 && file.Arch != arch.I386 {
		if needsFrame {
			return marked
		}
		return entry
	}
	var end uint64
	for _, r := range e.Ranges() {
		if r.Contains(entry) {
			end = r.High
		}
	}
	code, stop := e.Unit.data.program.At(entry), marked
	for at := entry; at < end && at-entry < uint64(len(code)); {
		in, err := x86.Decode(code[at-entry:], at, 8*file.Arch.ABI.Ptr)
		if err != nil {
			break
		}
		jumps := in.Flow == x86.Jump || in.Flow == x86.Branch
		switch {
		case jumps && in.Target > entry && in.Target <= stop && in.Target <= at:
			if at < marked && needsFrame {
				return marked // a loop that probes the pages of a large frame
			}
			if !needsFrame {
				return entry
			}
			stop = in.Target
		case at < stop && (jumps || in.Ends) && !needsFrame:
			return entry
		}
		at += uint64(in.Len)
	}
	return stop
}
