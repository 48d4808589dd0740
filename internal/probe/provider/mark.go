package provider

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// marks adds the module's static probes, which .note.stapsdt lists.
func (s *search) marks() {
	m := s.module
	data, _ := m.File.Contents(".note.stapsdt") // a damaged section has no probes
	for _, note := range objfile.ParseNotes(data, m.File.ByteOrder) {
		r, word := dwarf.Reader{Data: note.Desc}, m.File.Arch.ABI.Ptr
		pc, base, semaphore := r.Uint(word), r.Uint(word), r.Uint(word)
		provider, name, operands := r.String(), r.String(), r.String()
		if section := m.File.Section(".stapsdt.base"); section != nil && base != 0 { // prelink may have moved it
			pc += section.Addr - base
		}
		probe := tracing.Probe{Provider: fmt.Sprint(provider, s.Pid), Module: m.Name(), Name: strings.ReplaceAll(name, "__", "-")}
		if r.Bad || note.Name != "stapsdt" || !m.File.IsCode(pc) || s.Provider != "mark" && !matches(s.Provider, probe.Provider) ||
			!matches(s.Name, probe.Name) && !matches(s.Name, name) {
			continue
		}
		if symbol := m.File.Below(pc); symbol != nil && pc-symbol.Addr < symbol.Size {
			probe.Function = cxxname.Demangle(symbol.Name)
		}
		if !matches(s.Function, probe.Function) {
			continue
		}
		site := &Site{Probe: s.probe(probe), Kind: Code, Module: m, Addr: pc + m.Bias, PC: pc + m.Bias, Args: []string{}}
		if semaphore != 0 {
			site.Semaphore = semaphore + m.Bias
		}
		for i, operand := range strings.Fields(strings.ReplaceAll(operands, ", ", ",")) {
			value := s.operand(operand, pc)
			site.Args, site.Params = append(site.Args, value), append(site.Params, Param{Name: fmt.Sprint("arg", i+1), Value: value})
		}
		s.sites = append(s.sites, site)
	}
}

var (
	memoryOperand = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([^(]*)(?:\((%\w+)?(?:,(%\w+)(?:,(\d))?)?\))?$`) })
	displacement  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[+-]?[^+-]+`) })
	numbered      = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^r(\d+)[dwb]?$`) })
)

// register spells a register of any width as D does, or returns "".
func register(name string) string {
	name = strings.TrimPrefix(name, "%")
	if m := numbered().FindStringSubmatch(name); m != nil {
		return "__reg(" + m[1] + ")"
	}
	for n, stem := range []string{"a", "d", "c", "b", "si", "di", "bp", "sp"} {
		full := stem + strings.Repeat("x", 2-len(stem))
		switch name {
		case "r" + full, "e" + full, full, stem + "l":
			return fmt.Sprintf("__reg(%d)", n)
		case stem + "h":
			return fmt.Sprintf("(__reg(%d) >> 8)", n)
		}
	}
	return ""
}

// operand turns an operand such as -4@8(%rbp) into an expression.
func (s *search) operand(text string, pc uint64) string {
	size, place, sized := strings.Cut(text, "@")
	if !sized {
		size, place = strconv.Itoa(s.module.File.Arch.ABI.Ptr), text
	}
	kind := map[string]string{"1": "uint8_t", "2": "uint16_t", "4": "uint32_t", "8": "uint64_t", "-1": "int8_t", "-2": "int16_t", "-4": "int32_t", "-8": "int64_t"}[size]
	unknown := fmt.Sprintf("__unknown(%q)", "the operand "+text+" cannot be read")
	m := memoryOperand().FindStringSubmatch(place)
	_, notConstant := strconv.ParseInt(strings.TrimPrefix(place, "$"), 0, 64)
	switch {
	case kind == "" || m == nil:
		return unknown
	case strings.HasPrefix(place, "$") && notConstant == nil:
		return fmt.Sprintf("(%s)%s", kind, place[1:])
	case register(place) != "" && place[0] == '%':
		return fmt.Sprintf("(%s)%s", kind, register(place))
	}
	addr := "0"
	for _, term := range displacement().FindAllString(m[1], -1) {
		if n, err := strconv.ParseInt(term, 0, 64); err == nil {
			addr += fmt.Sprintf(" + %d", n)
		} else if at, ok := s.variable(strings.TrimPrefix(term, "+"), pc); ok {
			addr += fmt.Sprintf(" + __reg(16) + %d", int64(at-pc))
		} else {
			return unknown
		}
	}
	for i, scale := range []string{"1", cmp.Or(m[4], "1")} {
		if r := register(m[2+i]); r != "" {
			addr += " + " + r + " * " + scale
		} else if m[2+i] != "" && m[2+i] != "%rip" {
			return unknown
		}
	}
	return fmt.Sprintf("*(%s *)(%s)", kind, addr)
}

// variable returns where the file has the symbol that an operand at pc names. Only the debug info can tell static namesakes apart.
func (s *search) variable(name string, pc uint64) (addr uint64, ok bool) {
	found := s.module.Symbols(name)
	if len(found) == 1 {
		return found[0].Addr, true
	}
	name, _, _ = strings.Cut(name, ".") // a function's own has a number
	v, _ := s.Program.PlaceAt(pc + s.module.Bias).Variable(name)
	for _, symbol := range found {
		if v != nil && v.Fixed && v.Addr == symbol.Addr+s.module.Bias {
			return symbol.Addr, true
		}
	}
	return 0, false
}
