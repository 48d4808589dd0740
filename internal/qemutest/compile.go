package qemutest

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/whole"
)

// clang returns the command that compiles for an ISA.
func (i *isa) clang() []string {
	more := map[string]string{"arm": "-marm -mcpu=cortex-a15", "thumb": "-mthumb -mcpu=cortex-a15", "riscv64": "-mno-relax -mcmodel=medany", "mips64": "-mno-abicalls -G0"}
	return append([]string{"clang", "--target=" + i.Triple, "-fno-pic"}, strings.Fields(more[i.name])...)
}

// build runs a tool, to which it adds "-o FILE", and has use read that file.
func build(argv []string, input string, use func(path string) error) (err error) {
	dir, err := os.MkdirTemp("", "cqct-xtest")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	cmd := exec.Command(argv[0], append(argv[1:], "-o", filepath.Join(dir, "out"))...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); errors.Is(err, exec.ErrNotFound) {
		return suggest.Text(fmt.Errorf("%s is not installed", argv[0]), "Debian's packages clang and lld serve every ISA")
	} else if err != nil {
		return fmt.Errorf("%s failed: %.2000s", argv[0], bytes.TrimSpace(out))
	}
	return use(filepath.Join(dir, "out"))
}

// assemble runs clang, or else the ISA's own binutils.
func assemble(i *isa, source string) (code []byte, err error) {
	argv := append(i.clang(), "-c", "-x", "assembler", "-")
	if _, err := exec.LookPath("clang"); err != nil {
		if _, err := exec.LookPath(i.Triple + "-as"); err == nil {
			argv = []string{i.Triple + "-as"}
		}
	}
	preamble := map[string]string{"thumb": ".syntax unified; .thumb; ", "arm": ".syntax unified; ", "mips64": ".set noat; "}[i.name]
	err = build(argv, preamble+source+"\ncqct_end:\n", func(path string) error {
		f, err := elf.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		if f.Section(".rel.text") != nil || f.Section(".rela.text") != nil || f.Section(".text") == nil {
			return errors.New("it refers to a symbol that is not in its own code")
		}
		code, err = f.Section(".text").Data()
		symbols, _ := f.Symbols() // the label marks where any padding starts
		if n := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "cqct_end" }); n >= 0 {
			code = code[:min(uint64(len(code)), i.CodeAddress(symbols[n].Value))]
		}
		return err
	})
	return code, err
}

// A program is a C file, linked to run where it is.
type program struct {
	sync.Mutex // debug info is read lazily
	*debuginfo.Program
	file      *objfile.File
	low, high uint64
}

// freestanding is the four functions that a compiler may call of its own accord. Volatile keeps them from calling themselves.
const freestanding = `
typedef volatile unsigned char *bytes;
__attribute__((weak)) void *memset(void *to, int c, __SIZE_TYPE__ n) { while (n--) ((bytes)to)[n] = c; return to; }
__attribute__((weak)) void *memmove(void *to, const void *from, __SIZE_TYPE__ n)
{
	__SIZE_TYPE__ i, at;
	for (i = 0; i < n; i++) at = to < from ? i : n - 1 - i, ((bytes)to)[at] = ((bytes)from)[at];
	return to;
}
__attribute__((weak)) void *memcpy(void *to, const void *from, __SIZE_TYPE__ n) { return memmove(to, from, n); }
__attribute__((weak)) int memcmp(const void *a, const void *b, __SIZE_TYPE__ n)
{
	bytes p = (bytes)a, q = (bytes)b;
	for (; n && *p == *q; n--) p++, q++;
	return n ? *p - *q : 0;
}
`

// ReadC compiles a C file, and returns a case for each "(1,2)=3" after "@Runs:" in the comment above a function.
// The compiler is clang, unless a command is given; it must take gcc's options.
func ReadC(path string, compiler []string, opts Options) (cases []Case, lines []int, err error) {
	i, err := findISA(opts.ISA)
	if err != nil {
		return nil, nil, errors.New("a C file needs --isa with one of x86-64, i386, arm, thumb, aarch64, riscv64 and mips64")
	}
	text, err := whole.ReadFile(path, MaxSize)
	if err != nil {
		return nil, nil, err
	}
	if cases, lines, err = findRuns(string(text)); err != nil {
		return nil, nil, err
	}
	base := uint64(0x10000000)
	if opts.System {
		base = boardOf(i.Arch).ram + imageAt
	}
	if compiler == nil {
		compiler = append(i.clang(), "-O1", "-fuse-ld=lld", fmt.Sprintf("-Wl,--image-base=%#x", base))
	} else {
		compiler = append(compiler, fmt.Sprintf("-Wl,-Ttext-segment=%#x", base))
	}
	argv := append(slices.Clone(compiler), "-g", "-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-Wl,-e,0", "-x", "c", "-", "./"+path, "-x", "none")
	if filepath.IsAbs(path) {
		argv[len(argv)-3] = path
	}
	if libgcc, _ := exec.Command(compiler[0], append(compiler[1:len(compiler):len(compiler)], "-w", "-print-libgcc-file-name")...).Output(); filepath.IsAbs(string(libgcc)) {
		argv = append(argv, strings.TrimSpace(string(libgcc))) // for division and the like
		if i.Arch == arch.ARM {
			argv = append(argv, "-Wl,--defsym=raise=0") // which that calls on a division by zero
		}
	}
	p := &program{}
	err = build(argv, freestanding, func(path string) (err error) {
		if p.Program, err = debuginfo.Open(path, &objfile.Finder{}); err == nil {
			p.file = p.Modules()[0].File
			p.low, p.high = p.file.Extent()
		}
		return err
	})
	if err == nil && (p.file.Arch != i.Arch || p.high-p.low > MaxSize) {
		err = fmt.Errorf("the compiler made %d bytes for %s, and at most %d for %s are wanted", p.high-p.low, p.file.Arch.Name, MaxSize, i.name)
	}
	for n := range cases {
		cases[n].program, cases[n].ISA = p, i.name
	}
	return cases, lines, err
}

// signature returns where a function is, and the types of its result and parameters. It converts the values to those.
func (p *program) signature(name string, values []value) (addr uint64, types []*ctype.Type, err error) {
	p.Lock()
	defer p.Unlock()
	s, _ := p.LookSym(name)
	if s == nil || s.Missing != nil || s.Type.Strip().Kind != ctype.Func {
		return 0, nil, fmt.Errorf("the compiler kept no function %s; it must not be static or inline", name)
	}
	types = []*ctype.Type{s.Type.Strip().Sub}
	for _, parameter := range s.Type.Strip().Params {
		if parameter.Type.Strip().Kind != ctype.Void {
			types = append(types, parameter.Type)
		}
	}
	if len(types) != len(values) {
		return 0, nil, fmt.Errorf("%s takes %d arguments, not %d", name, len(types)-1, len(values)-1)
	}
	for i, t := range types {
		switch v := &values[i]; {
		case !t.Strip().IsScalar() || !t.Strip().Rep.IsFloat() && v.integer == nil:
			return 0, nil, fmt.Errorf("%s has a %s there", name, t)
		case t.Strip().Rep.IsFloat() && v.integer != nil:
			v.float, _ = v.integer.Float64()
			fallthrough
		case t.Strip().Rep.IsFloat():
			if v.single { // 0.1f is not 0.1, even as a double
				v.float = float64(float32(v.float))
			}
			v.integer, v.single = nil, false
		}
	}
	return p.Arch.CodeAddress(s.Addr), types, nil
}

func (p *program) code(function string) []byte {
	p.Lock()
	defer p.Unlock()
	for _, s := range p.file.Named(function) {
		return p.file.At(s.Addr)[:min(s.Size, uint64(len(p.file.At(s.Addr))))]
	}
	return nil
}

// text returns all of its instructions.
func (p *program) text() (code []byte) {
	for _, s := range p.file.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 {
			code = append(code, p.file.Slice(s.Offset, s.FileSize)...)
		}
	}
	return code
}

// load writes the program into a new machine, or its variables into one where it may have run.
func (p *program) load(m *machine, fresh bool) error {
	for _, s := range p.file.Progs {
		if s.Type == elf.PT_LOAD && fresh == (s.Flags&elf.PF_W == 0) {
			data := make([]byte, s.Memsz)
			copy(data, p.file.Slice(s.Off, s.Filesz))
			if err := m.write(s.Vaddr, data); err != nil {
				return err
			}
		}
	}
	return nil
}
