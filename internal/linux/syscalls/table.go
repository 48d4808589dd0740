// Package syscalls knows Linux's system calls: their names and arguments, how strace writes them, and what each does to
// the process that makes it.
package syscalls

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
)

// A Signature is what a system call takes and gives.
type Signature struct {
	Name   string
	Args   []Arg // nil if they are not known
	Result string

	traits traits
}

// An Arg is a parameter under the name that SystemTap gives it.
type Arg struct {
	Name, Kind string
	Out        bool // the kernel fills in what it points at

	extent extent
}

// An extent is how much the kernel may write through a pointer.
type extent struct {
	size     uint64 // of one item; 0 if nothing is written
	count    int    // the argument that counts the items, or none if there is one item
	indirect bool   // that argument points at the count
	byResult bool   // the result says how many items were written
}

// traits are the words after a line's semicolon, with parameters given by their places.
type traits struct {
	blocks, truncates, opaque bool
	timeout, flags            int    // the arguments that can keep it from blocking, or none
	noWait                    uint64 // the bits of flags that do
	file, sends               int
	registers                 int
}

// none stands where the place of an argument would.
const none = -1

var table = sync.OnceValue(func() map[string]Signature {
	all := map[string]Signature{}
	for line := range strings.Lines(signatures) {
		names, rest, _ := strings.Cut(line, ":")
		s := parseSignature(rest)
		for name := range strings.FieldsSeq(names) {
			s.Name = name
			all[name] = s
		}
	}
	return all
})

func parseSignature(text string) Signature {
	text, traits, _ := strings.Cut(text, ";")
	params, result, _ := strings.Cut(text, "=")
	s := Signature{Args: []Arg{}, Result: strings.TrimSpace(result)}
	var extents []string
	for param := range strings.FieldsSeq(params) {
		end := strings.IndexAny(param, "[{")
		if end < 0 {
			end = len(param)
		}
		name, kind, _ := strings.Cut(param[:end], ":")
		kind, out := strings.CutPrefix(kind, ">")
		s.Args = append(s.Args, Arg{Name: name, Kind: kind, Out: out})
		extents = append(extents, param[end:])
	}
	for i, text := range extents {
		s.Args[i].extent = s.parseExtent(text)
	}
	s.traits = s.parseTraits(traits)
	return s
}

func (s Signature) parseExtent(text string) extent {
	x := extent{count: none}
	if text == "" {
		return x
	}
	x.byResult = text[0] == '{'
	text, x.indirect = strings.CutPrefix(text[1:len(text)-1], "*")
	if text[0] <= '9' {
		x.size = number(text)
		return x
	}
	count, size, _ := strings.Cut(text, "*")
	x.count = s.place(count)
	x.size = number(cmp.Or(size, "1"))
	return x
}

func (s Signature) parseTraits(text string) traits {
	t := traits{timeout: none, flags: none, file: none, sends: none, registers: len(s.Args)}
	for word := range strings.FieldsSeq(text) {
		trait, value, _ := strings.Cut(word, "=")
		switch trait {
		case "blocks":
			t.blocks = true
			if flags, bits, ok := strings.Cut(value, "&"); ok {
				t.flags, t.noWait = s.place(flags), number(bits)
			} else if value != "" {
				t.timeout = s.place(value)
			}
		case "file":
			t.file = s.place(value)
		case "sends":
			t.sends = s.place(value)
		case "registers":
			t.registers = int(number(value))
		case "truncates":
			t.truncates = true
		case "opaque":
			t.opaque = true
		default:
			panic("the table of system calls has the unknown trait " + word)
		}
	}
	return t
}

// place returns the place of a parameter that the table names.
func (s Signature) place(name string) int {
	i := slices.IndexFunc(s.Args, func(a Arg) bool { return a.Name == name })
	if i < 0 {
		panic("the table of system calls names the missing parameter " + name)
	}
	return i
}

func number(text string) uint64 {
	n, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		panic(err)
	}
	return n
}

// Name returns the name of a system call of x86-64, or "system call N" for a number that has none.
func Name(number int) string {
	if name := arch.AMD64.SyscallName(number); name != "" {
		return name
	}
	return "system call " + strconv.Itoa(number)
}

// Describe returns the signature of a call.
func Describe(name string) Signature {
	if s, ok := table()[name]; ok {
		return s
	}
	return Signature{Name: name}
}

// Numbers bounds the numbers of system calls.
const Numbers = 512

// ByNumber lists the calls of x86-64, and then those of i386.
var ByNumber = sync.OnceValue(func() []string {
	all := make([]string, 2*Numbers)
	copy(all, arch.AMD64.Syscalls())
	copy(all[Numbers:], arch.I386.Syscalls())
	return all
})

// Names returns the name of every call, those of x86-64 first.
var Names = sync.OnceValue(func() (names []string) {
	seen := map[string]bool{"": true}
	for _, name := range ByNumber() {
		if !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	return slices.Clip(names)
})
