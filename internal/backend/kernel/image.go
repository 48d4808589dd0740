package kernel

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/btf"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
)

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
	lacks := errors.New("a dump alone has no locals and the types of few variables; cast its address, or name a debug vmlinux with --exe")
	var symbols []objfile.Symbol
	switch {
	case vmlinux != nil:
		symbols = slices.SortedFunc(slices.Values(vmlinux.Symbols()), func(a, b objfile.Symbol) int { return cmp.Compare(a.Addr, b.Addr) })
	case k.Info["SYMBOL(kallsyms_names)"] == "":
		fail("its VMCOREINFO does not locate kallsyms, as it does from Linux 6.0 on; name a debug vmlinux with --exe")
	default:
		if err := attempt(func() { symbols = k.kallsyms() }); err != nil {
			lacks = fmt.Errorf("cannot read the kernel's symbols: %w", err)
			k.warn(lacks.Error())
		}
	}
	extend(symbols)
	bounds := map[string]uint64{}
	for i := range symbols {
		s := &symbols[i]
		if vmlinux == nil || s.Addr < imageMap {
			s.Addr -= bias
		}
		if s.Name == "_stext" || s.Name == "_etext" || s.Name == "_end" {
			bounds[s.Name] = s.Addr
		}
	}
	f := objfile.FromSymbols(arch.AMD64, "vmlinux", bounds["_stext"], bounds["_etext"], cmp.Or(bounds["_end"], bounds["_etext"]), symbols, lacks)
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
				orc.End = uint(8*int(end.Off-4) + end.Type.Pos)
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
