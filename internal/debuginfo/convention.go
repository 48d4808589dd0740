package debuginfo

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// An Argument is where a call has put the value of a parameter.
type Argument struct {
	Parameter dwarf.Entry
	Slots     []arch.Slot
	Indirect  bool // the slot holds the value's address
}

// Passed returns where the arguments are when the place's function is entered.
// It returns false unless the function is known to follow the standard calling convention.
func (p *Place) Passed() ([]Argument, bool) {
	f := p.Function()
	if !f.Valid() || !f.IsC() || f.HasOwnConvention() || p.isClone() || slices.ContainsFunc(f.Parameters(), p.widens) {
		return nil, false
	}
	args, hidden, err := p.standardPlaces()
	if err != nil || !p.locationsAgree(args) || !p.prologueAgrees(args, hidden) {
		return nil, false
	}
	return args, true
}

// Uncallable returns why the function that starts at the place must not be called by the standard convention, or nil.
func (p *Place) Uncallable() error {
	f := p.Function()
	if !f.Valid() || p.PC != p.entry()+p.Module.Bias {
		return nil
	}
	name := p.Outermost().Name()
	switch {
	case p.isClone(), f.Convention() == nocall, p.mayBeRewritten() && p.takesArgumentsElsewhere():
		return fmt.Errorf("cannot call %s: the optimiser may have changed how it takes its arguments", name)
	case f.HasOwnConvention(), p.takesArgumentsElsewhere(), slices.ContainsFunc(f.Parameters(), p.widens):
		return fmt.Errorf("cannot call %s: it does not take its arguments as its type says", name)
	}
	return p.ResultUnknown()
}

// takesArgumentsElsewhere reports whether the parameters of a function of C are seen not to follow the standard convention.
func (p *Place) takesArgumentsElsewhere() bool {
	if !p.Function().IsC() || p.Arch != arch.AMD64 && p.Arch != arch.I386 {
		return false
	}
	args, hidden, err := p.standardPlaces()
	return err == nil && (!p.locationsAgree(args) || p.Arch == arch.I386 && !p.prologueAgrees(args, hidden))
}

// GetsEveryArgument reports whether callers are sure to pass even what the debug info leaves out. LLVM's
// optimiser passes rubbish for an argument, or a word of a struct, that it sees the function not to use.
func (p *Place) GetsEveryArgument() bool { return !p.Function().MayBeRewritten() }

// standardPlaces returns where the standard convention puts the arguments, and the address for the result.
func (p *Place) standardPlaces() (args []Argument, hidden arch.Slot, err error) {
	f := p.Function()
	var types []*ctype.Type
	for _, parameter := range f.Parameters() {
		t := parameter.Type()
		args = append(args, Argument{Parameter: parameter, Indirect: t.IsPinned()})
		if t.IsPinned() {
			t = p.Model().PointerTo(t)
		}
		types = append(types, t)
	}
	layout, err := p.Arch.Layout(f.Type(), types)
	if err != nil {
		return nil, hidden, err
	}
	for i := range args {
		args[i].Slots = layout.Args[i]
	}
	return args, layout.Hidden, nil
}

// widens reports whether a parameter is a float of a function that has no prototype, and so is passed as a double.
func (p *Place) widens(parameter dwarf.Entry) bool {
	f := p.Function()
	return parameter.Tag() == dwarf.TagParameter && f.LacksPrototype() && parameter.Type().Strip().Rep == ctype.F32
}

// isClone reports whether the function is a copy that gcc has specialised for some of its calls.
func (p *Place) isClone() bool {
	s := p.Module.SymbolAt(p.entry() + p.Module.Bias)
	return s != nil && (strings.Contains(s.Name, ".isra.") || strings.Contains(s.Name, ".constprop.") || strings.Contains(s.Name, ".part."))
}

// entry returns the address of the function in its file.
func (p *Place) entry() uint64 {
	entry, _ := p.Function().EntryPC()
	return entry
}

// mayBeRewritten reports whether the compiler, seeing every call of the function, was free to change how it is called.
func (p *Place) mayBeRewritten() bool {
	s := p.Module.SymbolAt(p.entry() + p.Module.Bias)
	return (s == nil || !s.Global) && p.Function().MayBeRewritten()
}

// locationsAgree reports whether each parameter that the debug info puts in a register at the entry, or in the caller's frame, is where args has it.
// In a function that may have been rewritten, each must be seen to be there.
func (p *Place) locationsAgree(args []Argument) bool {
	strict := p.mayBeRewritten()
	for _, arg := range args {
		location := arg.Parameter.Attr(dwarf.AttrLocation)
		n, inRegister := location.ExprAt(p.entry(), true).Register()
		holds := func(s arch.Slot) bool { return s.Register == p.Arch.FromDWARF(n) }
		if inRegister && !slices.ContainsFunc(arg.Slots, holds) || !inRegister && strict {
			return false
		}
		if location.BehindPointer() && !arg.Indirect || !p.stackPlaceAgrees(arg) {
			return false
		}
	}
	return true
}

// prologueAgrees reports whether a prologue that stores the parameters takes them from the registers that args names.
// gcc's debug info does not tell of attributes such as ms_abi and regparm.
func (p *Place) prologueAgrees(args []Argument, hidden arch.Slot) bool {
	const carriers x86.Set = 1<<1 | 1<<2 | 1<<4 | 1<<5 | 1<<8 | 1<<9 // dx, cx, si, di, r8 and r9
	end := p.Function().AfterPrologue()
	if p.Arch != arch.AMD64 && p.Arch != arch.I386 || end == p.entry() || p.Function().MayBeRewritten() {
		return true
	}
	var expected, taken, changed x86.Set
	for _, arg := range args {
		for _, s := range arg.Slots {
			if s.Register != arch.Stack {
				expected |= 1 << s.Register
			}
		}
	}
	mode := 8 * p.Arch.ABI.Ptr
	for at := p.entry(); at < end; {
		code := p.Module.File.At(at)
		in, err := x86.Decode(code, at, mode)
		if err != nil {
			return false
		}
		reads, writes, _ := x86.Uses(code, mode)
		if pushes := code[in.Len-1]&0xf8 == 0x50 && in.Len <= 2; !pushes {
			taken |= reads &^ changed
		}
		changed |= writes
		if in.Flow == x86.Call && p.Arch == arch.I386 { // to learn its own address
			changed = ^x86.Set(0)
		}
		at += uint64(in.Len)
	}
	if p.Arch == arch.I386 {
		return taken&(1<<0|1<<1|1<<2) == 0
	}
	if hidden.Size != 0 {
		taken &^= 1 << hidden.Register
	}
	if p.Function().Variadic() {
		taken &= expected
	}
	return taken&carriers == expected&carriers
}

// ErrUnstored is the error for a parameter whose place in the frame holds nothing yet.
var ErrUnstored = errors.New("its function has yet to store it where the debug info says")

var errWidened = errors.New("with no prototype it is passed as a double, which the debug info may take for a float")

// Doubt returns why the location of one of the function's parameters is not to be believed here, or nil.
func (p *Place) Doubt(parameter dwarf.Entry) error {
	if p.Outer == nil && !parameter.Attr(dwarf.AttrLocation).InFrame() && parameter.Has(dwarf.AttrLocation) && p.widens(parameter) {
		return errWidened
	}
	if parameter.Tag() != dwarf.TagParameter || p.Outer != nil || !p.Function().Valid() || !parameter.Attr(dwarf.AttrLocation).InFrame() {
		return nil
	}
	if p.prologue == (dwarf.Range{}) {
		p.prologue = dwarf.Range{Low: p.entry(), High: p.Function().AfterPrologue()}
	}
	if parameter.Type().Strip().IsAggregate() {
		if err := p.doubtStackArgument(parameter); err != nil {
			return err
		}
	}
	if p.prologue.Contains(p.PC-p.Module.Bias) || p.atEntry && !parameter.FilledByCaller() || p.storedLater(parameter) {
		return ErrUnstored
	}
	return nil
}
