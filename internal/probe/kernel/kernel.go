// Package kernel gives the types and symbols of the running kernel. It reads each only when first asked.
package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
)

// A Kernel is what has been read so far. The zero Kernel is ready to use.
type Kernel struct {
	spec    *btf.Spec
	model   *ctype.Model
	types   map[btf.Type]*ctype.Type
	symbols []Symbol
}

// A Symbol is a line of /proc/kallsyms.
type Symbol struct {
	Addr         uint64
	Name, Module string
}

// Spec returns the kernel's BTF.
func (k *Kernel) Spec() (*btf.Spec, error) {
	if k.spec == nil {
		spec, err := btf.LoadKernelSpec()
		if err != nil {
			return nil, fmt.Errorf("cannot read the kernel's types: %w", err)
		}
		k.spec, k.model, k.types = spec, ctype.NewModel(arch.AMD64.ABI), map[btf.Type]*ctype.Type{}
	}
	return k.spec, nil
}

// Named returns the kernel's T of a name, or nil.
func Named[T btf.Type](k *Kernel, name string) (none T) {
	spec, err := k.Spec()
	if err != nil {
		return none
	}
	all, _ := spec.AnyTypesByName(name) // the only error is that there is none
	for _, t := range all {
		if found, ok := t.(T); ok {
			return found
		}
	}
	return none
}

// LookType finds a struct, a union, an enum or a typedef, or returns nil.
func (k *Kernel) LookType(kind ctype.Kind, name string) *ctype.Type {
	spec, err := k.Spec()
	if err != nil {
		return nil
	}
	all, _ := spec.AnyTypesByName(name)
	for _, b := range all {
		switch b.(type) {
		case *btf.Struct, *btf.Union, *btf.Enum, *btf.Typedef:
			if t := k.Type(b); t.Kind == kind {
				return t
			}
		}
	}
	return nil
}

// Type converts one of the kernel's types.
func (k *Kernel) Type(b btf.Type) *ctype.Type {
	if k.types[b] == nil {
		k.types[b] = k.convert(b)
	}
	return k.types[b]
}

func (k *Kernel) integer(size uint32, signed bool) *ctype.Type {
	base, ok := map[uint32]ctype.Base{1: ctype.Char, 2: ctype.Short, 4: ctype.Int, 8: ctype.Long}[size]
	if !ok {
		return ctype.ArrayOf(k.model.Bases[ctype.UChar], int64(size))
	} else if !signed {
		base = base.Unsigned()
	}
	return k.model.Bases[base]
}

func (k *Kernel) convert(b btf.Type) *ctype.Type {
	switch b := btf.QualifiedType(b).(type) {
	case *btf.Int:
		return k.integer(b.Size, b.Encoding == btf.Signed || b.Name == "char")
	case *btf.Enum:
		t := &ctype.Type{Kind: ctype.Enum, Name: b.Name, Sub: k.integer(b.Size, b.Signed)}
		for _, v := range b.Values {
			t.Consts = append(t.Consts, ctype.Enumerator{Name: v.Name, Bits: v.Value})
		}
		t.Define(nil)
		return t
	case *btf.Pointer:
		return k.model.PointerTo(k.Type(b.Target))
	case *btf.Array:
		return ctype.ArrayOf(k.Type(b.Type), int64(b.Nelems))
	case *btf.Typedef:
		return &ctype.Type{Kind: ctype.Typedef, Name: b.Name, Sub: k.Type(b.Type)}
	case *btf.Struct:
		return k.aggregate(ctype.Struct, b.Name, b.Size, b.Members)
	case *btf.Union:
		return k.aggregate(ctype.Union, b.Name, b.Size, b.Members)
	case *btf.Fwd:
		return ctype.Named(ctype.Struct, b.Name)
	case *btf.FuncProto:
		return &ctype.Type{Kind: ctype.Func, Sub: k.Type(b.Return)}
	}
	return k.model.Void
}

func (k *Kernel) aggregate(kind ctype.Kind, name string, size uint32, members []btf.Member) *ctype.Type {
	t := &ctype.Type{Kind: kind, Name: name, Size: int64(size)}
	t.DefineLater(func(t *ctype.Type) {
		fields := make([]ctype.Field, len(members))
		for i, m := range members {
			f := ctype.Field{Name: m.Name, Type: k.Type(m.Type), Off: int64(m.Offset / 8)}
			if m.BitfieldSize != 0 {
				f.Type = &ctype.Type{Kind: ctype.Bitfield, Sub: f.Type, Declared: f.Type, Pos: int(m.Offset % 8), Width: int(m.BitfieldSize)}
			}
			fields[i] = f
		}
		t.Define(fields)
	})
	return t
}

// Symbols returns the kernel's symbols by address.
func (k *Kernel) Symbols() ([]Symbol, error) {
	if k.symbols != nil {
		return k.symbols, nil
	}
	text, err := os.ReadFile("/proc/kallsyms")
	if err != nil {
		return nil, err
	}
	k.symbols = []Symbol{}
	for line := range strings.Lines(string(text)) {
		if words := append(strings.Fields(line), "vmlinux"); len(words) > 3 {
			addr, _ := strconv.ParseUint(words[0], 16, 64)
			k.symbols = append(k.symbols, Symbol{addr, words[2], strings.Trim(words[3], "[]")})
		}
	}
	slices.SortStableFunc(k.symbols, func(a, b Symbol) int { return cmp.Compare(a.Addr, b.Addr) })
	return k.symbols, nil
}

// Symbol finds a symbol by name.
func (k *Kernel) Symbol(name string) (Symbol, error) {
	all, err := k.Symbols()
	i := slices.IndexFunc(all, func(s Symbol) bool { return s.Name == name })
	switch {
	case err != nil:
		return Symbol{}, err
	case i < 0 && !slices.ContainsFunc(all, func(s Symbol) bool { return s.Name == "init_task" }):
		return Symbol{}, fmt.Errorf("the kernel has no symbol %s; it was built without CONFIG_KALLSYMS_ALL, and so names only its functions", name)
	case i < 0:
		return Symbol{}, fmt.Errorf("the kernel has no symbol %s", name)
	case all[len(all)-1].Addr == 0:
		return Symbol{}, errors.New("the kernel hides its addresses from this user")
	}
	return all[i], nil
}

// At returns the symbol at or below an address in the kernel.
func (k *Kernel) At(addr uint64) (Symbol, bool) {
	if int64(addr) >= 0 {
		return Symbol{}, false
	}
	all, _ := k.Symbols() // without them, addresses are shown as numbers
	i := sort.Search(len(all), func(i int) bool { return all[i].Addr > addr })
	if i == 0 || int64(all[i-1].Addr) >= 0 {
		return Symbol{}, false
	}
	return all[i-1], true
}
