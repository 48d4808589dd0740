package fuzz

import (
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/gen"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/btf"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/names"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/testbed"
)

// build returns sample.c as a small library.
func build(f *testing.F, language, compiler string, flags ...string) []byte {
	out := filepath.Join(f.TempDir(), "sample")
	testbed.Run(f, "testdata", slices.Concat([]string{compiler, "-x", language, "-w", "-g3", "-O2", "-fPIC", "-shared", "-nostdlib", "-undef", "-nostdinc", "sample.c", "-o", out}, flags)...)
	return must(os.ReadFile(out))
}

func openELF(data []byte) (*objfile.File, error) { return objfile.New(data, "sample") }

func programOf(f *objfile.File) *debuginfo.Program {
	p := debuginfo.NewProgram(f.Arch, &objfile.Finder{})
	p.SetModules([]*debuginfo.Module{p.NewModule(f, 0)})
	return p
}

// fuzzSections damages the sections with these beginnings to their names, in one of the files. The headers go with .shstrtab.
func fuzzSections(f *testing.F, files [][]byte, sections []string, use func(p *debuginfo.Program, code *elf.Section)) {
	for i := range files {
		f.Add(uint8(i), []byte{})
		f.Add(uint8(i), []byte("\x40\x00\x00\x01\x90\x01\x20\xff\x10\x02\x00\x00"))
	}
	f.Fuzz(func(t *testing.T, which uint8, edits []byte) {
		testbed.Frugal(t, 256)
		data := slices.Clone(files[int(which)%len(files)])
		good := must(openELF(data))
		var parts [][]byte
		for _, s := range good.Sections {
			if slices.ContainsFunc(sections, func(name string) bool { return strings.HasPrefix(s.Name, name) }) {
				parts = append(parts, good.Slice(s.Offset, s.FileSize))
			}
			if s.Name == ".shstrtab" && slices.Contains(sections, s.Name) {
				parts = append(parts, data[:512], data[s.Offset+s.FileSize:])
			}
		}
		testbed.Damage(edits, parts...)
		if file, err := openELF(data); err == nil {
			use(programOf(file), good.Section(".text"))
		}
	})
}

// A frame has the same small number in each register and each word of memory.
type frame struct{ arch *arch.Arch }

func (frame) Read(addr uint64, p []byte) error {
	if addr > 1<<20 || len(p) > 1<<20 {
		return &target.Fault{Op: "read", Addr: addr, Size: len(p)}
	}
	for i := range p {
		p[i] = []byte{8, 0, 0, 0, 0, 0, 0, 0}[(addr+uint64(i))%8]
	}
	return nil
}

func (f frame) Arch() *arch.Arch                          { return f.arch }
func (frame) Bias() uint64                                { return 0 }
func (frame) Register(int) ([]byte, error)                { return []byte{8, 0, 0, 0, 0, 0, 0, 0}, nil }
func (frame) CFA() (uint64, error)                        { return 4096, nil }
func (frame) FrameBase() (uint64, error)                  { return 4096, nil }
func (frame) ThreadLocal(uint64) (uint64, error)          { return 8, nil }
func (frame) EntryValue(int, dwarf.Entry) (uint64, error) { return 8, nil }
func (frame) Locate(dwarf.Entry) ([]dwarf.Piece, error)   { return nil, errors.ErrUnsupported }

// anyThread is how code reaches a thread that has every register.
type anyThread struct{}

func (anyThread) Register(n int) (*ir.Expr, error)                  { return ir.Reg(n), nil }
func (anyThread) Address(_ *debuginfo.Module, addr uint64) *ir.Expr { return ir.Bits(addr) }
func (anyThread) ThreadBlock(*debuginfo.Module) (*ir.Expr, error) {
	return ir.Reg(ir.ThreadPointer), nil
}

// compileLocation makes code that reads the start of a variable, if it can.
func compileLocation(place *debuginfo.Place, v *debuginfo.Variable) {
	if v == nil {
		return
	}
	found, _ := debuginfo.Lowering{Access: anyThread{}, Place: place, AtEntry: place.AtEntry()}.Variable(v)
	if code, err := found.Part(0, 4).Load(); err == nil {
		gen.Write(amd64.New(0), gen.Options{}, func(g *gen.Generator) { g.Value(code) })
	}
}

func readDWARF(p *debuginfo.Program, code *elf.Section) {
	m, f := p.Modules()[0], frame{p.Arch}
	printer := show.Printer{Mem: f, Names: p}
	for _, name := range []string{"root", "any", "table", "own", "walk", "twice", "RED", "ns::Base::count", "nothing"} {
		if s, _ := p.LookSym(name); s != nil && s.Missing == nil {
			printer.Object(s.Object)
		}
		m.FunctionSites(name)
	}
	m.LineSites("sample.c", 28)
	seen := map[dwarf.Entry]int{}
	for pc := code.Addr; pc < code.Addr+code.Size; pc += 7 {
		for place := p.PlaceAt(pc); place != nil; place = place.Outer {
			_, _ = place.Name(), place.File()
			if seen[place.Scope()]++; seen[place.Scope()]%8 != 1 { // the rest differs little within a function
				continue
			}
			_, _ = place.Macro("LIMIT")
			if function := place.Function(); function.Valid() {
				function.CallSite(pc)
			}
			for n := range place.Declared {
				compileLocation(place, m.Variable(n))
				if pieces, err := n.Location(f, pc, false); err == nil {
					printer.Object(dwarf.Assemble(f, pieces, n.Type(), nil))
				}
			}
		}
	}
	if listing, err := names.List(p, nil); err == nil {
		_ = listing.String()
	}
}

func FuzzDWARF(f *testing.F) {
	files := [][]byte{build(f, "c", "gcc"), build(f, "c++", "g++", "-g2", "-gdwarf-4", "-fdebug-types-section"), build(f, "c++", "clang", "-gdwarf-5", "-gpubnames"), build(f, "c", "gcc", "-gdwarf-2", "-m32")}
	fuzzSections(f, files, []string{".debug_"}, readDWARF)
}

func readFrames(p *debuginfo.Program, code *elf.Section) {
	table, f := p.Modules()[0].Frames(), frame{p.Arch}
	var regs arch.Regs
	for n := range 16 {
		regs.Set(n, 64)
	}
	for pc := code.Addr; pc < code.Addr+code.Size; pc += 4 {
		table.Function(pc)
		described, _ := table.Row(pc)
		rows := append(unwind.Analyse(p.Modules()[0].File, max(code.Addr, pc-64), pc, pc%8 == 0), described, table.Tabled(pc))
		if p.Arch == arch.AMD64 && pc%128 == 0 {
			rows = append(rows, table.Followed(code.Addr, pc, true)...)
		}
		for _, row := range rows {
			if row == nil {
				continue
			}
			if cfa, err := row.CFA(f, &regs); err == nil {
				_, _ = row.Caller(f, &regs, cfa)
			}
		}
	}
	table.Rows(func(dwarf.Range, *unwind.Row) bool { return true })
}

func FuzzCallFrames(f *testing.F) {
	files := [][]byte{build(f, "c++", "g++", "-g0"), build(f, "c", "gcc", "-m32", "-mstackrealign", "-fno-asynchronous-unwind-tables"), build(f, "c", "clang", "--target=aarch64-linux-gnu", "-fuse-ld=lld")}
	fuzzSections(f, files, []string{".eh_frame", ".debug_frame"}, readFrames)
}

func FuzzExidx(f *testing.F) {
	arm := []string{"--target=arm-linux-gnueabihf", "-fuse-ld=lld", "-g0", "-funwind-tables"}
	fuzzSections(f, [][]byte{build(f, "c++", "clang", arm...), build(f, "c", "clang", append(arm, "-mthumb")...)}, []string{".ARM.ex", ".text"}, readFrames)
}

func FuzzELF(f *testing.F) {
	files := [][]byte{build(f, "c", "gcc", "-gz"), build(f, "c", "gcc", "-m32", "-s"), build(f, "c", "clang", "--target=mips64-linux-gnuabi64", "-fuse-ld=lld")}
	fuzzSections(f, files, []string{".shstrtab", ".symtab", ".dyn", ".note", ".gnu", ".debug_info"}, func(p *debuginfo.Program, code *elf.Section) {
		p.Modules()[0].File.BuildID()
		p.Symbolize(code.Addr)
		readDWARF(p, code)
		readFrames(p, code)
	})
}

// FuzzORC takes its input as the kernel's unwind table.
func FuzzORC(f *testing.F) {
	f.Add(true, []byte("\x00\x00\x00\x00\x04\x00\x00\x00"), []byte("\x10\x00\xf0\xff\x15\x02\x08\x00\x00\x00\x09\x03"))
	f.Fuzz(func(t *testing.T, typed bool, starts, entries []byte) {
		p := programOf(objfile.FromSymbols(arch.AMD64, "vmlinux", 0, 32, 32, nil, errors.ErrUnsupported))
		p.Modules()[0].SetDebugFile(nil)
		p.Modules()[0].Frames().UseORC(func() *unwind.ORC { return &unwind.ORC{Starts: starts, Entries: entries, Typed: typed, End: 10} })
		readFrames(p, &elf.Section{SectionHeader: elf.SectionHeader{Size: 32}})
	})
}

func FuzzBTF(f *testing.F) {
	object := filepath.Join(f.TempDir(), "sample.o")
	testbed.Run(f, "testdata", "clang", "--target=bpf", "-w", "-g", "-c", "types.c", "-o", object)
	good := must(must(objfile.Open(object)).Contents(".BTF"))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, edits []byte) {
		testbed.Frugal(t, 64)
		data := slices.Clone(good)
		testbed.Damage(edits, data[24:]) // the header is the library's to check
		types, err := btf.Parse(data, ctype.NewModel(arch.AMD64.ABI))
		if err != nil {
			return
		}
		types.Enum("RED")
		types.SymbolType("all")
		for kind, name := range types.TypeNames() {
			if found := types.LookType(kind, name); found != nil {
				(&show.Printer{Mem: frame{arch.AMD64}}).Object(target.Object{Type: found})
			}
		}
	})
}
