package kernel

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/btf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// later is the types of a loadable module, which are read when they are first needed.
type later func() *btf.Types

func (l later) LookType(kind ctype.Kind, name string) *ctype.Type { return l().LookType(kind, name) }
func (l later) SymbolType(name string) *ctype.Type                { return l().SymbolType(name) }
func (l later) Enum(constant string) *ctype.Type                  { return l().Enum(constant) }
func (l later) TypeNames() iter.Seq2[ctype.Kind, string]          { return l().TypeNames() }

// loadModules adds the loadable modules, each of which keeps its own symbols, types and unwind table.
func (k *Kernel) loadModules() {
	if !k.has("modules") {
		return
	}
	for mod := range k.entries(k.address("modules"), "module", "list") {
		var base, code, size uint64
		if mod.has("mem") { // from Linux 6.4 on, code and data lie apart
			base, code = mod.get("mem").index(0).get("base").value(), mod.get("mem").index(0).get("size").value()
		} else {
			base, code, size = mod.get("core_layout", "base").value(), mod.get("core_layout", "text_size").value(), mod.get("core_layout", "size").value()
		}
		m := k.Program.NewModule(objfile.FromSymbols(arch.AMD64, mod.get("name").text(), base, base+code, base+max(code, size), k.moduleSymbols(mod),
			errors.New("a module of a kernel has no locals, and the types of few variables; cast its address")), 0)
		m.SetDebugFile(nil)
		k.useORC(m, func() (uint64, uint64, uint64) {
			return mod.get("arch", "orc_unwind_ip").value(), mod.get("arch", "orc_unwind").value(), mod.get("arch", "num_orcs").value()
		})
		if k.types != nil && mod.has("btf_data") {
			m.Describer = later(sync.OnceValue(func() *btf.Types { return k.moduleTypes(mod) }))
		}
		k.Program.SetModules(append(k.Program.Modules(), m))
	}
}

func (k *Kernel) moduleSymbols(mod object) (symbols []objfile.Symbol) {
	const size = 24 // of an Elf64_Sym
	names := mod.get("kallsyms", "strtab").value()
	for s := range slices.Chunk(k.bytes(mod.get("kallsyms", "symtab").value(), size*k.symbolCount(mod.get("kallsyms", "num_symtab").value())), size) {
		name := must(target.CString(k.cache, names+uint64(binary.LittleEndian.Uint32(s)), maxName))
		if len(name) > 0 && binary.LittleEndian.Uint16(s[6:]) != 0 {
			symbols = append(symbols, objfile.Symbol{Name: string(name), Addr: binary.LittleEndian.Uint64(s[8:]), Size: binary.LittleEndian.Uint64(s[16:]),
				Type: elf.ST_TYPE(s[4]), Global: elf.ST_BIND(s[4]) != elf.STB_LOCAL})
		}
	}
	return symbols
}

// moduleTypes finds the copy of a module's BTF that the kernel keeps for sysfs; the module's own goes with its init sections.
func (k *Kernel) moduleTypes(mod object) *btf.Types {
	types := k.types
	_ = attempt(func() { // one without types of its own still has the kernel's
		for entry := range k.entries(k.address("btf_modules"), "btf_module", "list") {
			if entry.get("module").value() == mod.Addr {
				types = must(k.types.ParseModule(k.bytes(entry.get("btf", "data").value(), entry.get("btf", "data_size").value())))
			}
		}
	})
	return types
}
