package dwarf

import (
	"debug/elf"
	"errors"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// producer returns what the unit says of its compiler.
func (u *Unit) producer() string {
	if u.compiler == "" {
		u.compiler = " " + u.Root().Attr(AttrProducer).String()
	}
	return u.compiler[1:]
}

// byGCC reports whether gcc wrote the unit.
func (u *Unit) byGCC() bool { return strings.HasPrefix(u.producer(), "GNU ") }

// optimisedByGCC reports whether the last -O among the flags that gcc has recorded asks for optimisation.
func (u *Unit) optimisedByGCC() bool {
	at := strings.LastIndex(u.producer(), " -O")
	return u.byGCC() && at >= 0 && !strings.HasPrefix(u.producer()[at:], " -O0")
}

// byLLVM reports whether clang or rustc wrote the unit.
func (u *Unit) byLLVM() bool { return strings.Contains(u.producer(), "clang") }

// threadOffset corrects the operand of a thread-local's location. In a split
// unit gcc 12 gives the variable's address in the file, not its offset in the block.
func (u *Unit) threadOffset(v uint64) (uint64, error) {
	if u == nil || !u.source.split || !u.byGCC() {
		return v, nil
	}
	block := u.data.program.Segment(elf.PT_TLS)
	if block == nil || v-block.Vaddr >= block.Memsz {
		return v, nil
	}
	starts := func(offset uint64) bool {
		return slices.ContainsFunc(u.data.File.Symbols(), func(s objfile.Symbol) bool { return s.Type == elf.STT_TLS && s.Addr == offset })
	}
	switch moved := v - block.Vaddr; {
	case v >= block.Memsz, starts(moved) && !starts(v):
		return moved, nil
	case starts(v) && !starts(moved):
		return v, nil
	}
	return 0, errors.New("gcc's split debug info leaves its place in the thread's block in doubt")
}

// OutlastsCall reports whether variable e stays where it is throughout the call
// that returns to pc. gcc ends a location just short of pc if the call can
// destroy it, so one that goes on is in registers that gcc knows the callee to leave alone.
func (e Entry) OutlastsCall(pc uint64) bool {
	if v := e.Attr(AttrLocation); v.IsList() {
		for r := range v.list(true) {
			if r.Contains(pc - 1) {
				return r.Contains(pc) && e.Unit.byGCC()
			}
		}
	}
	return false
}
