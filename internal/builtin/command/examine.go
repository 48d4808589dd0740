package command

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// examining is where x goes on, and how.
type examining struct {
	last        layout
	nextAddress *uint64
}

// maxExamined bounds the count of one x.
const maxExamined = 1 << 20

var unitSizes = map[byte]int{'b': 1, 'h': 2, 'w': 4, 'g': 8}

func (s *Session) examine(arg string) error {
	l, text, err := cutLayout(arg)
	if err != nil {
		return err
	}
	if arg == "" {
		l.count = s.last.count
	}
	var addr uint64
	switch {
	case text != "":
		addr, err = s.scope().integer(text)
	case s.nextAddress == nil:
		err = errors.New("x needs an address")
	default:
		addr = *s.nextAddress
	}
	if err != nil {
		return err
	}
	if s.again != "" {
		s.again = "x"
	}
	s.last = s.complete(l)
	addr, err = s.dump(s.last, addr)
	s.nextAddress = &addr
	return err
}

// complete fills in a layout from the last one.
func (s *Session) complete(l layout) layout {
	l.count, l.letter = max(l.count, 1), cmp.Or(l.letter, s.last.letter, 'x')
	switch {
	case l.letter == 'a' && s.t.Program.Arch.ABI.Ptr == 4:
		l.unit = 'w'
	case l.letter == 'a', l.letter == 'f' && l.unit != 'w' && (l.unit != 0 || s.last.unit != 'w'):
		l.unit = 'g'
	case l.letter == 'c' || l.letter == 's':
		l.unit = cmp.Or(l.unit, 'b')
	}
	l.unit = cmp.Or(l.unit, s.last.unit, 'w')
	return l
}

// dump shows memory, and returns the address after it.
func (s *Session) dump(l layout, addr uint64) (uint64, error) {
	switch {
	case l.count > maxExamined:
		return addr, fmt.Errorf("x shows at most %d items", maxExamined)
	case l.letter == 'i':
		return s.instructions(addr, l.count)
	case l.letter == 's' && l.unit != 'b':
		return addr, errors.New("x/s reads only strings of bytes")
	}
	p, size := s.scope().printer(0), unitSizes[l.unit]
	perLine := map[int]int{1: 8, 2: 8, 4: 4, 8: 2}[size]
	if l.letter == 's' {
		perLine = 1
	}
	for done := 0; done < l.count; done += perLine {
		line := p.Address(addr) + ":"
		for range min(perLine, l.count-done) {
			text, n, err := s.item(l, addr)
			if err != nil && strings.HasSuffix(line, ":") {
				return addr, err
			} else if err != nil {
				s.printf("%s\n", line)
				return addr, err
			}
			line, addr = line+"\t"+text, addr+uint64(n)
		}
		s.printf("%s\n", line)
	}
	return addr, nil
}

// item returns one unit or string of memory, and its size.
func (s *Session) item(l layout, addr uint64) (text string, size int, err error) {
	c, size := s.scope(), unitSizes[l.unit]
	t := c.Model().FixedWidth(fmt.Sprint("int", 8*size))
	if l.letter == 'f' && size == 4 {
		t = c.Model().Bases[ctype.Float]
	} else if l.letter == 'f' {
		t = c.Model().Bases[ctype.Double]
	}
	bits, err := target.Load(c, t.Strip(), addr)
	switch {
	case err != nil:
	case l.letter == 's':
		text, size = c.printer(0).CString(addr)
	case l.letter == 'x':
		text = c.printer('z').Scalar(t, bits)
	case l.letter == 't':
		text = fmt.Sprintf("%0*s", 8*size, c.printer('t').Scalar(t, bits))
	default:
		text = c.printer(l.letter).Scalar(t, bits)
	}
	return text, size, err
}

// marker points at the instruction that the selected frame runs next.
func (s *Session) marker(addr uint64) string {
	if f, err := s.frame(); err == nil && f.PC() == addr {
		return "=> "
	}
	return "   "
}

// instruction returns the text of one. On x86 it is laid out as by gdb, with the place that it jumps to or refers to.
func (s *Session) instruction(in control.Instruction) string {
	a, p := s.t.Program.Arch, s.scope().printer(0)
	if a != arch.AMD64 && a != arch.I386 {
		return show.Safe(in.Text)
	}
	decoded, err := x86.Decode(in.Bytes, in.Addr, 8*a.ABI.Ptr)
	if err != nil {
		return show.Safe(in.Text)
	}
	mnemonic, operands, _ := strings.Cut(show.Safe(in.Text), " ")
	if slices.Contains([]string{"callq", "retq", "leaveq", "jmpq"}, mnemonic) {
		mnemonic = strings.TrimSuffix(mnemonic, "q")
	}
	switch direct := decoded.Flow == x86.Jump || decoded.Flow == x86.Branch || decoded.Flow == x86.Call; {
	case direct && (mnemonic == "call" || mnemonic[0] == 'j'):
		operands = p.Address(decoded.Target)
	case decoded.Disp != 0 && a == arch.AMD64:
		distance := int32(ctype.Uint(in.Bytes[decoded.Disp:][:4], false))
		operands += "        # " + p.Address(in.Addr+uint64(len(in.Bytes))+uint64(distance))
	}
	return strings.TrimSpace(fmt.Sprintf("%-6s %s", mnemonic, operands))
}

func (s *Session) instructions(addr uint64, count int) (uint64, error) {
	all, err := s.t.Disassemble(addr, count)
	p := s.scope().printer(0)
	for _, in := range all {
		s.printf("%s%s:\t%s\n", s.marker(in.Addr), p.Address(in.Addr), s.instruction(in))
		addr = in.Addr + uint64(len(in.Bytes))
	}
	return addr, err
}

// extent returns the code that disassemble's argument stands for, and the name of the function if that is one.
func (s *Session) extent(arg string) (low, high uint64, function string, err error) {
	c := s.scope()
	first, second, isRange := cutOutside(cmp.Or(arg, "$pc"), ',')
	if low, err = c.integer(first); err != nil {
		places, _ := s.places(first)
		if len(places) == 0 {
			return 0, 0, "", err
		}
		low = places[0].PC
	}
	if isRange {
		length, relative := strings.CutPrefix(strings.TrimSpace(second), "+")
		high, err = c.integer(length)
		if relative {
			high += low
		}
		return low, high, "", err
	}
	m := s.t.Program.ModuleAt(low)
	if m == nil || m.SymbolAt(low) == nil {
		return 0, 0, "", suggest.Text(fmt.Errorf("no function has the address %#x", low), "give a range, as in disassemble $pc,+32")
	}
	symbol := m.SymbolAt(low)
	return symbol.Addr + m.Bias, symbol.Addr + m.Bias + symbol.Size, cxxname.Demangle(symbol.Name), nil
}

var disassemblyFlags = lazily(`^/([rsm]+)\s*`)

func (s *Session) disassemble(arg string) error {
	flags := disassemblyFlags().FindString(arg)
	low, high, function, err := s.extent(arg[len(flags):])
	switch {
	case err != nil:
		return err
	case high < low || high-low > maxExamined:
		return fmt.Errorf("the range must run forwards, and have at most %d bytes", maxExamined)
	case function != "":
		s.printf("Dump of assembler code for function %s:\n", s.paint(functionColour, function))
	default:
		s.printf("Dump of assembler code from %#x to %#x:\n", low, high)
	}
	shown := 0
	for addr := low; addr < high; {
		all, err := s.t.Disassemble(addr, 1)
		if err != nil {
			return err
		}
		if path, line := s.t.Program.PlaceAt(addr).Line(); strings.ContainsAny(flags, "sm") && line != shown && line > 0 {
			s.printf("%s\n", s.sourceLine(path, filepath.Base(path), line))
			shown = line
		}
		where, text := fmt.Sprintf(" <+%d>", addr-low), s.instruction(all[0])
		if function == "" {
			where = strings.TrimPrefix(s.scope().printer(0).Address(addr), fmt.Sprintf("%#x", addr))
		}
		if strings.Contains(flags, "r") {
			text = fmt.Sprintf("% x\t%s", all[0].Bytes, text)
		}
		s.printf("%s%s%s:\t%s\n", s.marker(addr), s.address(addr), where, text)
		addr += uint64(len(all[0].Bytes))
	}
	s.printf("End of assembler dump.\n")
	return nil
}
