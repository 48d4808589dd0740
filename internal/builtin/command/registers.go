package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/show"
)

// amd64Order is gdb's, which is not that of DWARF.
const amd64Order = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip eflags cs ss ds es fs gs"

func (s *Session) infoRegisters(arg string) error {
	f, err := s.frame()
	if err != nil {
		return err
	}
	a, names := s.t.Program.Arch, strings.Fields(strings.ReplaceAll(arg, "$", ""))
	switch {
	case arg != "":
	case a == arch.AMD64:
		names = strings.Fields(amd64Order)
	default:
		for _, r := range a.Registers {
			if r.General() {
				names = append(names, r.Name)
			}
		}
	}
	for _, name := range names {
		r, ok := a.Register(name)
		if !ok {
			return fmt.Errorf("%s has no register %s", a.Name, show.Safe(name))
		}
		s.printf("%-15s%s\n", name, s.register(f, r))
	}
	return nil
}

// register returns one in hexadecimal, and then as what it usually holds.
func (s *Session) register(f *control.Frame, r arch.Register) string {
	a := s.t.Program.Arch
	data, err := f.Register(r.Number)
	if err != nil {
		return "<not saved>"
	}
	if len(data) > 8 {
		if !a.ABI.Big {
			slices.Reverse(data)
		}
		return fmt.Sprintf("%#x", data)
	}
	v := ctype.Uint(data, a.ABI.Big)
	natural := fmt.Sprint(int64(ctype.IntRep(len(data), true, false).Wrap(v)))
	switch {
	case r.Number == a.PC:
		natural = s.scopeOf(f).printer(0).Address(v)
	case r.Number == a.SP || r.Name == "rbp" || r.Name == "ebp":
		natural = fmt.Sprintf("%#x", v)
	case r.Name == "eflags":
		natural = "[ "
		for bit, flag := range strings.Split("CF,,PF,,AF,,ZF,SF,TF,IF,DF,OF,,,NT,,RF,VM,AC,VIF,VIP,ID", ",") {
			if v>>bit&1 != 0 && flag != "" {
				natural += flag + " "
			}
		}
		natural += "]"
	}
	return fmt.Sprintf("%-19s %s", fmt.Sprintf("%#x", v), natural)
}
