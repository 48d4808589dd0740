package kernel

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/btf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// kallsyms decodes the kernel's table of its own symbols. Each name is a length and that many tokens, and starts with the letter that nm would give.
func (k *Kernel) kallsyms() []objfile.Symbol {
	at := func(table string) uint64 { return k.number("SYMBOL(kallsyms_" + table + ")") }
	var tokens [256][]byte
	for i := range uint64(len(tokens)) {
		tokens[i] = must(target.CString(k.cache, at("token_table")+k.uint(at("token_index")+2*i, 2), 512))
	}
	count, next, names := k.uint(at("num_syms"), 4), at("names"), []byte(nil)
	take := func(n uint64) []byte {
		for uint64(len(names)) < n {
			more := k.bytes(next, target.PageSize-next%target.PageSize)
			names, next = append(names, more...), next+uint64(len(more))
		}
		defer func() { names = names[n:] }()
		return names[:n]
	}
	offsets, symbols := k.bytes(at("offsets"), 4*count), make([]objfile.Symbol, count)
	address := k.addressing(offsets, at)
	var name []byte
	for i := range symbols {
		length := uint64(take(1)[0])
		if length >= 0x80 {
			length = length&0x7f | uint64(take(1)[0])<<7
		}
		name = name[:0]
		for _, token := range take(length) {
			name = append(name, tokens[token]...)
		}
		if len(name) < 2 {
			fail("kallsyms is damaged at symbol %d", i)
		}
		symbols[i] = objfile.Symbol{Name: string(name[1:]), Addr: address(i), Type: elf.STT_OBJECT, Global: name[0] < 'a'}
		if name[0]|0x20 == 't' || name[0]|0x20 == 'w' {
			symbols[i].Type = elf.STT_FUNC
		}
	}
	for i, end := len(symbols)-2, uint64(0); i >= 0; i-- { // they are in order, and each reaches to the next
		if symbols[i+1].Addr > symbols[i].Addr {
			end = symbols[i+1].Addr
		}
		if end > symbols[i].Addr && (end < imageMap) == (symbols[i].Addr < imageMap) {
			symbols[i].Size = end - symbols[i].Addr
		}
	}
	return symbols
}

// addressing returns how this kernel turns an offset in kallsyms into an address.
func (k *Kernel) addressing(offsets []byte, at func(string) uint64) func(i int) uint64 {
	offset := func(i int) int32 { return int32(binary.LittleEndian.Uint32(offsets[4*i:])) }
	if table := at("offsets"); k.Info["SYMBOL(kallsyms_relative_base)"] == "" { // each counts from itself
		return func(i int) uint64 { return table + uint64(4*i) + uint64(offset(i)) }
	}
	base := k.uint(at("relative_base"), 8)
	absolute := len(offsets) > 0 && offset(len(offsets)/4-1) < 0 // per-CPU variables are at offsets from 0, up to Linux 6.14
	return func(i int) uint64 {
		if absolute && offset(i) < 0 {
			return base - 1 - uint64(offset(i))
		} else if absolute {
			return uint64(offset(i))
		}
		return base + uint64(uint32(offset(i)))
	}
}

func (k *Kernel) openVmlinux(path string) *objfile.File {
	if path == "" {
		return nil
	}
	f := must(objfile.Open(path))
	switch id := k.Info["BUILD-ID"]; {
	case id != "" && strings.TrimRight(hex.EncodeToString(f.BuildID()), "0") != strings.TrimRight(id, "0"):
		k.warn(fmt.Sprintf("%s is not used: its build ID differs from that of the dump's kernel, %s", path, k.Info["OSRELEASE"]))
	case f.Named("_stext") == nil || f.Named("_stext")[0].Addr+k.number("KERNELOFFSET") != k.number("SYMBOL(_stext)") ||
		f.Named("init_top_pgt") == nil || f.Named("init_top_pgt")[0].Addr+k.number("KERNELOFFSET") != k.number("SYMBOL(init_top_pgt)"):
		k.warn(fmt.Sprintf("%s is not used: its symbols are not those of the dump's kernel, %s", path, k.Info["OSRELEASE"]))
	default:
		return f
	}
	return nil
}

// loadImage makes the module of the kernel itself. Its addresses are those of vmlinux, and per-CPU offsets are set back so that moving them restores them.
func (k *Kernel) loadImage(path string) {
	vmlinux, bias := k.openVmlinux(path), k.number("KERNELOFFSET")
	var symbols []objfile.Symbol
	if vmlinux != nil {
		symbols = slices.Clone(vmlinux.Symbols())
	} else if k.Info["SYMBOL(kallsyms_names)"] == "" {
		fail("its VMCOREINFO does not locate kallsyms, as it does from Linux 6.0 on; name a debug vmlinux with --exe")
	} else {
		symbols = k.kallsyms()
	}
	bounds := map[string]uint64{}
	for i := range symbols {
		s := &symbols[i]
		if vmlinux == nil || s.Addr < imageMap {
			s.Addr -= bias
		}
		if strings.HasPrefix(s.Name, "_") && (s.Name == "_stext" || s.Name == "_etext" || s.Name == "_end") {
			bounds[s.Name] = s.Addr
		}
	}
	f := objfile.FromSymbols(arch.AMD64, "vmlinux", bounds["_stext"], bounds["_etext"], cmp.Or(bounds["_end"], bounds["_etext"]), symbols,
		errors.New("a dump alone has no locals and the types of few variables; cast its address, or name a debug vmlinux with --exe"))
	k.image = k.Program.NewModule(f, bias)
	if k.image.Unmoved = imageMap; vmlinux != nil && vmlinux.Has(".debug_info") {
		k.image.SetDebugFile(vmlinux)
	} else {
		k.image.SetDebugFile(nil)
	}
	k.Program.SetModules([]*debuginfo.Module{k.image})
	if k.has("__start_BTF") {
		if err := attempt(func() {
			k.types = must(btf.Parse(k.bytes(k.address("__start_BTF"), k.address("__stop_BTF")-k.address("__start_BTF")), k.Program.Model()))
			k.image.Describer = globals{k.types, k.Program.Model()}
		}); err != nil {
			k.warn("cannot read the kernel's types: " + err.Error())
		}
	}
	k.useORC(k.image, func() (uint64, uint64, uint64) {
		return k.address("__start_orc_unwind_ip"), k.address("__start_orc_unwind"), (k.address("__stop_orc_unwind_ip") - k.address("__start_orc_unwind_ip")) / 4
	})
}

// useORC gives a module the unwind table that locate finds. A kernel that was built without any has an empty one.
func (k *Kernel) useORC(m *debuginfo.Module, locate func() (starts, entries, count uint64)) {
	m.Frames().UseORC(sync.OnceValue(func() *unwind.ORC {
		orc := &unwind.ORC{}
		_ = attempt(func() { // a stack that needs it ends early, and says so
			starts, entries, count := locate()
			end, untyped := k.structure("orc_entry").Field("end")
			orc = &unwind.ORC{Starts: k.bytes(starts, 4*count), Entries: k.bytes(entries, 6*count), Base: starts - m.Bias, Typed: !untyped}
			if untyped {
				orc.End = 8*int(end.Off-4) + end.Type.Pos
			}
		})
		return orc
	}))
}

// globals adds to BTF the types of some variables that most scripts start from.
type globals struct {
	*btf.Types
	model *ctype.Model
}

func (g globals) SymbolType(name string) *ctype.Type {
	structures := map[string]string{"init_task": "task_struct", "init_mm": "mm_struct", "init_net": "net", "init_pid_ns": "pid_namespace",
		"init_uts_ns": "uts_namespace", "modules": "list_head", "super_blocks": "list_head", "slab_caches": "list_head", "net_namespace_list": "list_head",
		"__cpu_possible_mask": "cpumask", "__cpu_online_mask": "cpumask"}
	switch base := g.model.Bases; name {
	case "jiffies", "jiffies_64", "max_pfn", "page_offset_base", "vmemmap_base":
		return base[ctype.ULong]
	case "nr_cpu_ids", "nr_threads":
		return base[ctype.Int]
	case "__per_cpu_offset":
		return ctype.ArrayOf(base[ctype.ULong], ctype.Unknown)
	case "linux_banner":
		return ctype.ArrayOf(base[ctype.Char], ctype.Unknown)
	case "saved_command_line":
		return g.model.PointerTo(base[ctype.Char])
	}
	if structures[name] != "" {
		return g.LookType(ctype.Struct, structures[name])
	}
	return g.Types.SymbolType(name)
}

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
	for s := range slices.Chunk(k.bytes(mod.get("kallsyms", "symtab").value(), size*mod.get("kallsyms", "num_symtab").value()), size) {
		name := must(target.CString(k.cache, names+uint64(binary.LittleEndian.Uint32(s)), 512))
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
