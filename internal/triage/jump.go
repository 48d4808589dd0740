package triage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// examineJump is for control that has gone, or was about to go, where there is no code.
func (c *Case) examineJump(to uint64, returning bool) {
	c.Address, c.Pointer = hex(to), &to
	where, top := c.Atlas.Describe(to), c.Frames[0]
	if top.PC() == to {
		// After a call the top of the stack is a return address. After a return, the word just above it is where that went.
		sp, _ := register(top, "sp")
		popped, err := c.word(sp - uint64(top.Program.Arch.ABI.Ptr))
		called := len(c.Frames) > 1 && (c.Frames[1].Module != nil || c.Frames[1].Name() != "")
		if returning = !called && err == nil && popped == to; !called {
			c.Own = nil
		}
	}
	if returning {
		c.conclude(BadJump, "a function returned to %#x, so its stack frame had been overwritten", to)
		c.Note("jump", true, "the return address was overwritten, as by a buffer that overflowed on the stack", fmt.Sprintf("the stack held %#x in its place (%s)", to, where))
		return
	}
	what, jumped := "a function pointer", top.PC() == to && c.Own != nil
	if callee := c.directCallee(); jumped && callee != nil {
		c.conclude(BadJump, "a jump to %s, by a tail call from within %s", spellPointer(to), callee.Name())
		c.Note("jump", true, fmt.Sprintf("%s, or a function that it ends by calling, jumped through a bad pointer and left no frame%s", callee.Name(), tailLine(callee)),
			fmt.Sprintf("the call on the stack, in %s, is of %s and not through a pointer", at(c.Frames[1]), callee.Name()))
	} else {
		s, certain := c.calledPointer(to)
		if s != nil {
			what, c.Holder, c.Subject = "`"+s.text+"`", s.holder, s.text
			c.Note("pointer", certain, fmt.Sprintf("%s is %s", what, spellPointer(to)), "it is called on this line, and has the value that was jumped to")
		}
		if c.conclude(BadJump, "a jump through %s, which is %s", what, spellPointer(to)); jumped && !certain {
			c.Note("jump", false, "the jump may instead be a tail call, by a function that this line called", "such a call leaves no frame, and no pointer on the line is known to have that value")
		}
	}
	m := c.Atlas.Mapping(to)
	mayBeGenerated := !c.info.Detailed && c.readable(to) && (m == nil || m.Path == "")
	c.Note("jump", !mayBeGenerated, "there is no code where the program jumped", fmt.Sprintf("%#x: %s", to, where))
}

// directCallee returns the start of the function that the innermost call on the stack names, or nil if that goes through a pointer or is not known.
func (c *Case) directCallee() *debuginfo.Place {
	if len(c.Frames) < 2 || c.Frames[1].Module == nil {
		return nil
	}
	caller, entry := c.Frames[1], uint64(0)
	if function := caller.Function(); function.Valid() {
		site := function.CallSite(caller.PC() - caller.Module.Bias)
		if name := cmp.Or(site.Attr(dwarf.AttrCallOrigin).Entry(), site.Origin()).Name(); name != "" {
			if v, _ := caller.Variable(name); v != nil && v.Fixed {
				entry = v.Addr
			}
		}
	}
	if a, code := caller.Program.Arch, make([]byte, 5); entry == 0 && a.Link == 0 && caller.Read(caller.PC()-5, code) == nil {
		if in, err := x86.Decode(code, caller.PC()-5, 8*a.ABI.Ptr); err == nil && in.Flow == x86.Call {
			entry = in.Target
		}
	}
	// A thunk is how a call through a pointer is made under retpolines.
	if p := caller.Program.PlaceAt(entry).Outermost(); p.Module != nil && p.Name() != "" && !strings.Contains(p.Name(), "_indirect_thunk") && !strings.Contains(p.Name(), "_retpoline_") {
		return p
	}
	return nil
}

// tailLine returns "; its only such call is at FILE:LINE" if a function describes just one tail call and that is through a pointer, and otherwise "".
func tailLine(function *debuginfo.Place) string {
	const callPC = 0x81
	sites := function.Function().TailCalls()
	if len(sites) != 1 || slices.ContainsFunc([]dwarf.Attr{dwarf.AttrCallOrigin, dwarf.AttrOrigin}, sites[0].Has) {
		return ""
	}
	pc, ok := sites[0].Attr(callPC).Address()
	for _, after := range []dwarf.Attr{dwarf.AttrCallReturnPC, dwarf.AttrLowPC} {
		if end, given := sites[0].Attr(after).Address(); given && !ok {
			pc, ok = end-1, true
		}
	}
	place := function.Module.PlaceAt(pc + function.Module.Bias)
	if _, line := place.Line(); ok && line != 0 {
		return fmt.Sprintf("; its only such call is at %s:%d", place.File(), line)
	}
	return ""
}
