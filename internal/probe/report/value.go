package report

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/target"
)

// A Value is a number, a text, or the bytes of an object. A stack or a symbol has been made a text.
type Value struct {
	tracing.Slot
	N     int64
	S     string
	Bytes []byte
}

// Symbols names addresses. A pid of 0 is the kernel. What is not known is empty.
type Symbols func(pid int, addr uint64) (module, function string, offset uint64)

// address writes an address in one of the ways of sym, mod and uaddr. One from a stack is just past its call.
func (c *Consumer) address(pid int, addr uint64, how string, returnsThere bool) string {
	back := uint64(0)
	if returnsThere {
		back = 1
	}
	module, function, offset := c.Symbols(pid, addr-back)
	switch offset += back; {
	case module == "":
		return fmt.Sprintf("%#x", addr)
	case how == "mod":
		return module
	case function == "" && c.Program.Stap && how == "addr":
		return fmt.Sprintf(" %#x [%s]", addr, module)
	case function == "" && c.Program.Stap:
		return fmt.Sprintf("%#x", addr)
	case function == "":
		return fmt.Sprintf("%s`%#x", module, addr)
	case how == "caller":
		return fmt.Sprintf("%s %#x", function, addr)
	case c.Program.Stap && how == "sym":
		return function
	case c.Program.Stap:
		return fmt.Sprintf(" %#x : %s+%#x [%s]", addr, function, offset, module)
	case how == "sym" || offset == 0:
		return module + "`" + function
	}
	return fmt.Sprintf("%s`%s+%#x", module, function, offset)
}

// Decode reads a slot's bytes.
func (c *Consumer) Decode(s tracing.Slot, data []byte) Value {
	v := Value{Slot: s}
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(data[8*i:]) }
	switch s.Kind {
	case tracing.Integer:
		v.N = int64(word(0))
	case tracing.String:
		text, _, _ := bytes.Cut(data, []byte{0})
		v.S = string(text)
	case tracing.Blob:
		v.Bytes = bytes.Clone(data)
	case tracing.Symbol:
		v.S = c.address(0, word(0), s.Type.Name, s.Type.Name == "caller")
	case tracing.USymbol:
		v.S = c.address(int(word(0)), word(1), s.Type.Name, s.Type.Name == "caller")
	case tracing.SyscallLog:
		call := syscalls.FromLog(data)
		if v.S = call.Outcome(); s.Type.Name == "argstr" {
			v.S = strings.Join(call.Arguments(0, len(call.Values)), ", ")
		}
	default:
		pid := 0
		if s.Kind == tracing.UStack {
			pid, data = int(word(0)), data[8:]
		}
		for i := 1; i <= int(min(word(0), uint64(len(data)/8-1))); i++ {
			if module, _, _ := c.Symbols(pid, word(i)); pid == 0 && module == "bpf" && v.S == "" {
				continue // the probe's own code
			}
			v.S += c.address(pid, word(i), "addr", i > 1) + "\n"
		}
	}
	return v
}

func (v Value) isStack() bool { return v.Kind == tracing.KStack || v.Kind == tracing.UStack }

func (v Value) width() (size int, signed bool) {
	if v.Type == nil {
		return 8, true
	}
	rep := v.Type.Strip().Rep
	return rep.Size(), rep.Signed()
}

func (c *Consumer) stack(v Value, indent int) string {
	if c.Program.Stap {
		return c.safe(v.S)
	}
	text := "\n"
	for line := range strings.Lines(c.safe(v.S)) {
		text += strings.Repeat(" ", indent) + line
	}
	return text
}

func (c *Consumer) trace(v Value) {
	switch {
	case v.isStack():
		c.write(c.stack(v, int(c.Program.Options.Number("stackindent"))))
	case v.isFloating():
		c.trace(Value{Slot: tracing.Slot{Kind: tracing.String}, S: floatText(tracing.Conversion{Verb: 'g', Precision: tracing.Absent}, v)})
	case v.Kind == tracing.Blob:
		size, _ := v.Type.Sizeof()
		c.dump(v.Bytes[:size])
	case v.Kind == tracing.String && c.Program.Options.Has("rawbytes"):
		c.dump(append([]byte(v.S), make([]byte, max(c.Program.Options.Number("strsize")-int64(len(v.S)), 1))...))
	case v.Kind == tracing.String && c.quiet(), v.Kind != tracing.Integer && c.Program.Stap:
		c.write(c.safe(v.S))
	case v.Kind == tracing.String:
		c.write("  " + pad(c.safe(v.S), -33))
	case v.Kind != tracing.Integer:
		c.write("  " + pad(c.safe(v.S), -50))
	default:
		size, signed := v.width()
		text, width := strconv.FormatInt(v.N, 10), map[int]int{1: 3, 2: 5, 4: 10, 8: 19}[size]
		if !signed {
			text, width = strconv.FormatUint(uint64(v.N), 10), width+size/8
		}
		if !c.quiet() {
			text = " " + pad(text, width)
		}
		c.write(text)
	}
}

// pad fills s to a width in bytes: on the left, or if that is negative on the right.
func pad(s string, width int) string {
	if width < 0 {
		return s + strings.Repeat(" ", max(-width-len(s), 0))
	}
	return strings.Repeat(" ", max(width-len(s), 0)) + s
}

func (c *Consumer) dump(data []byte) {
	c.write("\n             0  1  2  3  4  5  6  7  8  9  a  b  c  d  e  f  0123456789abcdef\n")
	for at := 0; at < len(data); at += 16 {
		row := bytes.Clone(data[at:min(at+16, len(data))])
		c.print("%10x: %-47s  ", at, fmt.Sprintf("% x", row))
		for i, b := range row {
			if b < ' ' || b > '~' {
				row[i] = '.'
			}
		}
		c.print("%s\n", row)
	}
}

// object prints what print was given, a member to a line.
func (c *Consumer) object(addr int64, v Value) {
	mem := &target.Bytes{Data: v.Bytes}
	var text func(t *ctype.Type, at uint64, indent string) string
	text = func(t *ctype.Type, at uint64, indent string) string {
		s, bare := "("+t.String()+")", t.Strip()
		switch {
		case bare.IsAggregate():
			s += " {\n"
			for _, f := range bare.Fields() {
				if f.NoOff {
					continue
				}
				if s += indent + " "; f.Name != "" {
					s += "." + f.Name + " = "
				}
				s += text(f.Type, at+uint64(f.Off), indent+" ") + ",\n"
			}
			return s + indent + "}"
		case bare.Kind == ctype.Array && bare.Sub.IsChar():
			chars, _ := target.CString(mem, at, int(max(bare.Len, 0))) // an empty array at the end has none
			return s + strconv.Quote(string(chars))
		case bare.Kind == ctype.Array:
			s += " [\n"
			size, _ := bare.Sub.Sizeof()
			for i := range bare.Len {
				s += indent + " " + text(bare.Sub, at+uint64(i*size), indent+" ") + ",\n"
			}
			return s + indent + "]"
		case bare.Wide != ctype.Narrow:
			return s + bare.WideText(v.Bytes[at:][:bare.Size])
		}
		n, _ := target.Load(mem, bare, at) // it lies within the object
		if bare.Kind == ctype.Bitfield {
			t, s = bare.Declared, "("+bare.Declared.String()+")"
		}
		if name, ok := t.Resolve().EnumName(n); ok {
			return s + name
		} else if bare.Kind == ctype.Ptr {
			return fmt.Sprintf("%s%#x", s, n)
		}
		return s + t.Strip().ScalarText(n)
	}
	const indent = "            "
	c.print("%#x = *\n%s%s\n", uint64(addr), indent, text(v.Type.Sub, 0, indent))
}

// Plain returns v as an int64 or a string.
func (v Value) Plain() any {
	if v.Kind == tracing.Integer {
		return v.N
	}
	return v.S + string(v.Bytes)
}
