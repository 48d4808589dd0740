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
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	btftypes "github.com/cqct/cqct/internal/debuginfo/btf"
)

// A Kernel is what has been read so far. The zero Kernel is ready to use.
type Kernel struct {
	spec    *btf.Spec
	types   *btftypes.Types
	symbols []Symbol
}

// A Symbol is a line of /proc/kallsyms.
type Symbol struct {
	Addr         uint64
	Name, Module string
	Kind         byte // as nm has it
}

// A Namespace is one of process ids. The zero Namespace is the first, in which the kernel's own numbers hold.
type Namespace struct{ Device, Inode uint64 }

// PidNamespace returns ours.
func PidNamespace() Namespace {
	const first = 0xeffffffc
	var st unix.Stat_t
	if unix.Stat("/proc/self/ns/pid", &st) != nil || st.Ino == first {
		return Namespace{}
	}
	return Namespace{uint64(st.Dev), st.Ino} //nolint:unconvert // it is narrower on other systems
}

// Spec returns the kernel's BTF.
func (k *Kernel) Spec() (*btf.Spec, error) {
	if k.spec == nil {
		spec, err := btf.LoadKernelSpec()
		if err != nil {
			return nil, fmt.Errorf("cannot read the kernel's types: %w", err)
		}
		k.spec, k.types = spec, btftypes.New(spec, ctype.NewModel(arch.AMD64.ABI))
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
	if _, err := k.Spec(); err != nil {
		return nil
	}
	return k.types.LookType(kind, name)
}

// Type converts one of the types of Spec.
func (k *Kernel) Type(b btf.Type) *ctype.Type { return k.types.Convert(b) }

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
			k.symbols = append(k.symbols, Symbol{addr, words[2], strings.Trim(words[3], "[]"), words[1][0]})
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
