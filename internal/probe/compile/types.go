package compile

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// maxObject bounds a variable.
const maxObject = 1 << 24

var predefined = map[ctype.Base]string{
	ctype.Char: "int8_t", ctype.Short: "int16_t", ctype.Int: "int32_t pid_t id_t processorid_t boolean_t",
	ctype.Long:  "int64_t intptr_t ssize_t ptrdiff_t off_t time_t hrtime_t longlong_t",
	ctype.UChar: "uint8_t uchar_t", ctype.UShort: "uint16_t ushort_t", ctype.UInt: "uint32_t uint_t uid_t gid_t mode_t ipaddr_t in_addr_t",
	ctype.ULong: "uint64_t uintptr_t size_t ulong_t u_longlong_t dev_t",
}

var constants = sync.OnceValue(func() map[string]int64 {
	all := map[string]int64{"NULL": 0, "AF_INET": 2, "AF_INET6": 10, "EWOULDBLOCK": 11, "O_RDONLY": 0, "O_WRONLY": 1, "O_RDWR": 2, "O_ACCMODE": 3,
		"B_READ": 0x40, "B_WRITE": 0x100, "B_ASYNC": 0x400,
		"O_CREAT": 0o100, "O_EXCL": 0o200, "O_TRUNC": 0o1000, "O_APPEND": 0o2000, "O_NONBLOCK": 0o4000, "O_CLOEXEC": 0o2000000, "R_PC": 16, "R_SP": 19, "R_FP": 4, "R_R0": 10, "R_R1": 12}
	for n := range 140 {
		all[unix.ErrnoName(syscall.Errno(n))], all[unix.SignalName(syscall.Signal(n))] = int64(n), int64(n)
	}
	for prefix, names := range map[string]string{"CLD_": "_ EXITED KILLED DUMPED", "R_": "R15 R14 R13 R12 RBP RBX R11 R10 R9 R8 RAX RCX RDX RSI RDI ORIG_RAX RIP CS RFL RSP SS",
		"DTRACEFLT_": "UNKNOWN BADADDR BADALIGN ILLOP DIVZERO NOSCRATCH KPRIV UPRIV TUPOFLOW BADSTACK BADSIZE BADINDEX"} {
		for n, name := range strings.Fields(names) {
			all[prefix+name] = int64(n)
		}
	}
	return all
})

func (c *Compiler) predefine() {
	for base, names := range predefined {
		for name := range strings.FieldsSeq(names) {
			c.types[name] = &ctype.Type{Kind: ctype.Typedef, Name: name, Sub: c.model.Bases[base]}
		}
	}
	c.str = &ctype.Type{Kind: ctype.Typedef, Name: "string", Sub: ctype.ArrayOf(c.model.Bases[ctype.Char], c.Options.Number("strsize"))}
	c.types["string"], c.types["caddr_t"] = c.str, c.model.PointerTo(c.model.Bases[ctype.Char])
	for _, name := range []string{"psinfo_t", "lwpsinfo_t", "fileinfo_t", "bufinfo_t", "devinfo_t"} {
		c.types[name] = &ctype.Type{Kind: ctype.Typedef, Name: name, Sub: ctype.Named(ctype.Struct, name)}
	}
}

// opaque returns a type that only the tracer can look into.
func (c *Compiler) opaque(name string, kind tracing.SlotKind, size int64) *ctype.Type {
	key := fmt.Sprint(name, " ", kind, " ", size)
	if c.types[key] == nil {
		t := &ctype.Type{Kind: ctype.Struct, Name: name, Size: size, Class: &ctype.Class{}}
		t.Define(nil)
		c.types[key], c.special[t] = t, kind
	}
	return c.types[key]
}

func (c *Compiler) syscallLog(name string) *ctype.Type {
	return c.opaque(name, tracing.SyscallLog, syscalls.LogSize)
}

func (c *Compiler) long() *ctype.Type  { return c.types["int64_t"] }
func (c *Compiler) ulong() *ctype.Type { return c.types["uint64_t"] }
func (c *Compiler) int() *ctype.Type   { return c.model.Bases[ctype.Int] }

func (c *Compiler) isString(t *ctype.Type) bool {
	for ; t != c.str && t.Kind == ctype.Typedef && t.Sub != nil; t = t.Sub {
	}
	return t == c.str
}

func isInteger(t *ctype.Type) bool { return t.Strip().Kind == ctype.Basic && t.Strip().Rep.IsInt() }
func isPointer(t *ctype.Type) bool { return t.Strip().Kind == ctype.Ptr }
func isScalar(t *ctype.Type) bool  { return isInteger(t) || isPointer(t) }
func isVoid(t *ctype.Type) bool    { return t.Strip().Kind == ctype.Void }

func (k *checker) sizeof(at syntax.Pos, t *ctype.Type) int64 {
	size, err := t.Sizeof()
	if err != nil || t.Strip().Kind == ctype.Bitfield {
		k.fail(at, "%s has no size", t)
	}
	return size
}

// slot returns the form in which values of a type are kept.
func (k *checker) slot(at syntax.Pos, t *ctype.Type) tracing.Slot {
	switch kind, special := k.special[t]; {
	case k.isString(t):
		return tracing.Slot{Kind: tracing.String, Size: k.Program.StringSize(), Type: t}
	case isScalar(t):
		return tracing.Slot{Size: 8, Type: t}
	case special:
		return tracing.Slot{Kind: kind, Size: t.Size, Type: t}
	}
	size := k.sizeof(at, t)
	if size > maxObject {
		k.fail(at, "%s has %d bytes, and an object may have at most %d", t, size, maxObject)
	}
	return tracing.Slot{Kind: tracing.Blob, Size: tracing.Align(size), Type: t}
}

func (k *checker) baseType(n *syntax.Type) *ctype.Type {
	words := strings.Fields(strings.TrimPrefix(strings.TrimPrefix(n.Name, "D`"), "C`"))
	slices.Sort(words)
	unsigned := slices.Contains(words, "unsigned")
	rest := slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w == "signed" || w == "unsigned" })
	base, ok := map[string]ctype.Base{"": ctype.Int, "int": ctype.Int, "char": ctype.Char, "short": ctype.Short, "int short": ctype.Short, "long": ctype.Long, "int long": ctype.Long,
		"long long": ctype.LongLong, "int long long": ctype.LongLong, "float": ctype.Float, "double": ctype.Double, "double long": ctype.LongDouble}[strings.Join(rest, " ")]
	switch {
	case n.Name == "void":
		return k.model.Void
	case !ok && len(words) == 1:
		return nil
	case !ok || len(words)-len(rest) > 1 || len(words) > len(rest) && base >= ctype.Float:
		k.fail(n.Pos, "%s is not a type", n.Name)
	case unsigned:
		base = base.Unsigned()
	}
	return k.model.Bases[base]
}

// lookType finds a named type: the script's, the target's as the site sees it, or the kernel's.
func (k *checker) lookType(tag, name string) *ctype.Type {
	if t := k.types[strings.TrimSpace(tag+" "+strings.TrimPrefix(name, "D`"))]; t != nil {
		return t
	}
	kind := map[string]ctype.Kind{"": ctype.Typedef, "struct": ctype.Struct, "union": ctype.Union, "enum": ctype.Enum}[tag]
	module, bare, qualified := strings.Cut(name, "`")
	if !qualified {
		bare = name
	}
	var t *ctype.Type
	inKernel := k.caller != nil || qualified && (module == "" || module == "vmlinux" || module == "kernel")
	switch {
	case inKernel:
	case k.site.Module != nil:
		k.specific = true
		t, _ = k.site.Place().LookType(kind, bare)
	case k.Names != nil:
		t, _ = k.Names.LookType(kind, bare)
	}
	if t == nil {
		t = k.Catalog.Kernel.LookType(kind, bare)
	}
	return t
}

// resolve returns the type that n spells, and defines what that defines.
func (k *checker) resolve(n *syntax.Type) *ctype.Type {
	switch {
	case n.Func:
		return &ctype.Type{Kind: ctype.Func, Sub: k.resolve(n.Sub)}
	case n.Keys != nil:
		k.fail(n.Pos, "only a variable can be an associative array")
	case n.Array:
		element, length := k.resolve(n.Sub), int64(ctype.Unknown)
		if n.Len != nil {
			if length = k.constant(n.Len, "the length of an array"); length <= 0 || length > maxObject {
				k.fail(n.Pos, "the length of an array must be from 1 to %d", maxObject)
			}
		}
		k.sizeof(n.Pos, element)
		return ctype.ArrayOf(element, length)
	case n.Sub != nil && n.Sub.Tag != "" && !n.Sub.Defines && k.lookType(n.Sub.Tag, n.Sub.Name) == nil:
		return k.model.PointerTo(k.forward(n.Sub))
	case n.Sub != nil:
		return k.model.PointerTo(k.resolve(n.Sub))
	case n.Defines:
		return k.defineTagged(n)
	case n.Tag == "":
		if t := k.baseType(n); t != nil {
			return t
		}
	}
	t := k.lookType(n.Tag, n.Name)
	if t == nil {
		k.needSite()
		k.fail(n.Pos, "there is no type %s", strings.TrimSpace(n.Tag+" "+n.Name))
	}
	return t
}

// needSite puts off a clause that has no site yet.
func (k *checker) needSite() {
	if k.clause != nil && k.site.Probe.ID == 0 {
		panic(errNeedsSite)
	}
}

func (k *checker) forward(n *syntax.Type) *ctype.Type {
	key := n.Tag + " " + n.Name
	if n.Name == "" {
		key = fmt.Sprint(key, n.Pos)
	}
	if k.types[key] == nil {
		k.types[key] = ctype.Named(map[string]ctype.Kind{"struct": ctype.Struct, "union": ctype.Union, "enum": ctype.Enum}[n.Tag], n.Name)
	}
	return k.types[key]
}

func (k *checker) defineTagged(n *syntax.Type) *ctype.Type {
	t := k.forward(n)
	if t.Attr == any(n) { // another declarator, or another site
		return t
	} else if t.Attr != nil {
		k.fail(n.Pos, "%s is already defined", t)
	}
	if t.Attr = n; t.Kind != ctype.Enum {
		k.layOut(t, n.Members)
		return t
	}
	next := int64(0)
	for _, m := range n.Members {
		if m.Kids != nil {
			next = k.constant(m.Kids[0], "the value of an enumerator")
		}
		if m.N == syntax.HeaderScope {
			next = int64(int32(next))
			delete(k.constants, m.Text)
		}
		if _, taken := k.constants[m.Text]; taken || variables[m.Text] != "" || k.vars[m.Text] != nil || next != int64(int32(next)) {
			k.fail(m.Pos, "the enumerator %s is already defined, or does not fit an int", m.Text)
		}
		k.constants[m.Text], t.Consts, next = next, append(t.Consts, ctype.Enumerator{Name: m.Text, Bits: uint64(next)}), next+1
	}
	t.Sub = k.int()
	t.Define(nil)
	return t
}

// layOut places the members of a struct or a union as the x86-64 ABI does.
func (k *checker) layOut(t *ctype.Type, members []*syntax.Node) {
	var fields []ctype.Field
	var bit, end int64
	widest := int64(8)
	for i, m := range members {
		f := ctype.Field{Name: m.Text, Type: k.resolve(m.Type)}
		if m.Text != "" && slices.ContainsFunc(fields, func(o ctype.Field) bool { return o.Name == m.Text }) {
			k.fail(m.Pos, "there are two members named %s", m.Text)
		}
		size, align := int64(0), 8*k.model.Alignof(f.Type)
		if flexible := m.Type.Array && m.Type.Len == nil && i > 0 && i == len(members)-1; !flexible {
			size = 8 * k.sizeof(m.Pos, f.Type)
		}
		if t.Kind == ctype.Union {
			bit = 0
		}
		width := size
		if m.Kids != nil {
			if width = k.constant(m.Kids[0], "the width of a bit-field"); !isInteger(f.Type) || width <= 0 || width > size {
				k.fail(m.Pos, "a bit-field is an integer of from 1 to all of its bits")
			}
		}
		if m.Kids == nil || bit%align+width > size {
			bit = (bit + align - 1) / align * align
		}
		if f.Off = bit / 8; m.Kids != nil {
			f.Off = bit / align * align / 8
			f.Type = &ctype.Type{Kind: ctype.Bitfield, Sub: f.Type, Declared: f.Type, Pos: int(bit % align), Width: int(width)}
		}
		bit += width
		fields, end, widest = append(fields, f), max(end, bit), max(widest, align)
	}
	t.Size = (end + widest - 1) / widest * widest / 8
	t.Define(fields)
}

func (k *checker) declaration(n *syntax.Node) {
	if n.Text == "" {
		if n.Type.Defines {
			k.resolve(n.Type)
		} else {
			k.forward(n.Type)
		}
		return
	}
	if n.N >= syntax.TypedefScope {
		if n.Type.Tag != "" && !n.Type.Defines && k.lookType(n.Type.Tag, n.Type.Name) == nil {
			k.forward(n.Type)
		}
		t := &ctype.Type{Kind: ctype.Typedef, Name: n.Text, Sub: k.resolve(n.Type), Attr: n}
		if old := k.types[n.Text]; old != nil && n.N == syntax.TypedefScope && !ctype.Equal(old.Strip(), t.Strip()) {
			k.fail(n.Pos, "%s is already another type", n.Text)
		} else if k.vars[n.Text] != nil || old != nil && old.Attr != nil && n.N == syntax.TypedefScope {
			k.fail(n.Pos, "%s is already defined", n.Text)
		}
		if old := k.types[n.Text]; old == nil || old.Attr != nil { // the language's own stay
			k.types[n.Text] = t
		}
		return
	}
	name, scope, element := []string{"", "self->", "this->"}[n.N]+n.Text, []tracing.Scope{tracing.Global, tracing.Self, tracing.This}[n.N], n.Type
	var keys []tracing.Slot
	if element.Keys != nil {
		for _, key := range element.Keys {
			keys = append(keys, k.slot(key.Pos, k.resolve(key)))
		}
		element = element.Sub
	}
	t := k.resolve(element)
	_, constant := k.constants[name]
	switch old := k.vars[name]; {
	case t.Strip().Kind == ctype.Func:
	case old != nil && ctype.Equal(old.Type, t) && sameKeys(old, keys):
	case old != nil || constant || variables[name] != "" || k.definitions[name] != nil:
		k.fail(n.Pos, "%s is already defined", name)
	case keys != nil:
		k.claim(n.Pos, name)
		k.table(n.Pos, name, scope, keys, t)
	default:
		k.claim(n.Pos, name)
		k.slot(n.Pos, t)
		k.variable(name, scope, t)
	}
}

// sameKeys reports whether a variable has been declared with these keys. That of a thread has one more, before them.
func sameKeys(v *tracing.Var, keys []tracing.Slot) bool {
	own := v.Keys
	if own != nil && strings.HasPrefix(v.Name, "self->") {
		own = own[1:]
	}
	return slices.EqualFunc(own, keys, func(a, b tracing.Slot) bool { return ctype.Equal(a.Type, b.Type) })
}
