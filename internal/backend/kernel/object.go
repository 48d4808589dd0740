package kernel

import (
	"errors"
	"iter"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// An object is one of the kernel's, found by the names of members, whose places vary from build to build. Its methods fail by panic; see attempt.
type object struct {
	k *Kernel
	target.Object
}

var errNoTypes = errors.New("the kernel was built without BTF, so its types need a debug vmlinux; name that with --exe")

// structure returns a struct type. BTF is asked first, as it is quicker.
func (k *Kernel) structure(name string) *ctype.Type {
	var t *ctype.Type
	switch {
	case k.types != nil:
		t = k.types.LookType(ctype.Struct, name)
	case k.image.DWARF() != nil:
		t = k.image.DWARF().LookType(ctype.Struct, name)
	case len(k.image.File.Symbols()) == 0:
		panic(failure{k.image.File.Absent})
	default:
		panic(failure{errNoTypes})
	}
	if t == nil {
		fail("the kernel has no struct %s", name)
	}
	return t
}

func (k *Kernel) has(symbol string) bool { return k.image.File.Named(symbol) != nil }

func (k *Kernel) address(symbol string) uint64 {
	if !k.has(symbol) {
		fail("the kernel has no symbol %s; without CONFIG_KALLSYMS_ALL, its variables need a debug vmlinux", symbol)
	}
	return k.image.File.Named(symbol)[0].Addr + k.image.Bias
}

func (k *Kernel) at(structure string, addr uint64) object {
	return object{k, target.Object{Type: k.structure(structure), Addr: addr}}
}

// These bound what is read on the word of a count in the dump: the bytes of a table, the symbols of one, and the bytes of a name.
const maxTable, maxSymbols, maxName = 1 << 26, 1 << 21, 512

func (k *Kernel) bytes(addr, size uint64) []byte {
	if size > maxTable {
		fail("the table at %#x claims %d bytes", addr, size)
	}
	if size > target.PageSize {
		k.uint(addr+size-1, 1) // a wrong size mostly fails here, having cost nothing
	}
	data := make([]byte, size)
	must(0, k.cache.Read(addr, data))
	return data
}

func (k *Kernel) symbolCount(n uint64) uint64 {
	if n > maxSymbols {
		fail("a table claims %d symbols", n)
	}
	return n
}

func (k *Kernel) uint(addr, size uint64) uint64 { return ctype.Uint(k.bytes(addr, size), false) }

func (o object) has(member string) bool {
	_, ok := o.Type.Field(member)
	return ok
}

// get follows members, and the pointers on the way.
func (o object) get(members ...string) object {
	for _, name := range members {
		if t := o.Type.Strip(); t.Kind == ctype.Ptr {
			o.Addr, o.Type = o.value(), t.Sub
		}
		f := must(target.Field(o.Type, name))
		o.Addr, o.Type = o.Addr+uint64(f.Off), f.Type
	}
	return o
}

func (o object) index(i int) object {
	if o.Type.Strip().Kind != ctype.Array {
		fail("expected an array, and the kernel has a %s", o.Type)
	}
	o.Type = o.Type.Strip().Sub
	o.Addr += uint64(int64(i) * must(o.Type.Sizeof()))
	return o
}

func (o object) value() uint64 { return must(target.Load(o.k.cache, o.Type.Strip(), o.Addr)) }

func (o object) text() string {
	return string(must(target.CString(o.k.cache, o.Addr, int(min(max(o.Type.Strip().Len, 0), maxName)))))
}

// entries yields the structs whose member is linked into the list at head.
func (k *Kernel) entries(head uint64, structure, member string) iter.Seq[object] {
	return func(yield func(object) bool) {
		entry, seen := k.at(structure, 0), map[uint64]bool{}
		offset := entry.get(member).Addr
		for link := k.uint(head, 8); link != head; link = k.uint(link, 8) {
			if seen[link] {
				fail("the list at %#x has a cycle", head)
			}
			if seen[link], entry.Addr = true, link-offset; !yield(entry) {
				return
			}
		}
	}
}
