package fuzz

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/generated"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/open"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/testbed"
	"github.com/cqct/cqct/internal/triage"
)

// FuzzCore damages the headers, the notes, the linker's lists, the heap and the top of the stack.
func FuzzCore(f *testing.F) {
	testbed.Need(f, "ptrace")
	dir := f.TempDir()
	testbed.Run(f, dir, "musl-gcc", "-g", filepath.Join(testbed.Root(), "examples", "queue.c"), "-o", "queue")
	testbed.Run(f, dir, "gdb", "-nx", "-batch", "-ex", "break enqueue", "-ex", "run 20", "-ex", "gcore core", "queue")
	good := must(os.ReadFile(filepath.Join(dir, "core")))
	f.Add([]byte{})
	f.Add([]byte("\x40\x01\x00\x01\x90\x06\x20\xff\x10\x22\x00\x00"))
	data := slices.Clone(good)
	layout := must((&core.File{Data: data}).ELF())
	parts := [][]byte{data[:1024]}
	for _, n := range layout.Notes {
		parts = append(parts, n.Desc[:min(len(n.Desc), 1024)])
	}
	for _, s := range layout.Segments {
		if part := layout.Part(s.Off, s.Filesz); s.Flags&2 != 0 {
			parts = append(parts, part[max(0, len(part)-8192):])
		}
	}
	f.Fuzz(func(t *testing.T, edits []byte) {
		testbed.Frugal(t, 256)
		copy(data, good)
		testbed.Damage(edits, parts...)
		layout, err := (&core.File{Data: data}).ELF()
		if err != nil {
			return
		}
		if dead, err := control.New(core.New(layout, core.Options{Finder: &objfile.Finder{}, Warn: ignore}), control.Options{Warn: ignore}); err == nil {
			_, _ = triage.Examine(dead)
		}
	})
}

// A stub answers a request by the first of its lines, "START REPLY", that fits. That line then goes to the back.
type stub struct {
	bytes.Buffer
	lines []string
	left  int
}

func (s *stub) Write(p []byte) (int, error) {
	for _, request := range strings.Split(string(p), "$")[1:] {
		reply := ""
		for i, line := range s.lines {
			if start, rest, _ := strings.Cut(line, " "); strings.HasPrefix(request, start) {
				reply, s.lines = rest, append(slices.Delete(s.lines, i, i+1), line)
				break
			}
		}
		sum := byte(0)
		for _, b := range []byte(reply) {
			sum += b
		}
		if s.left--; s.left > 0 {
			fmt.Fprintf(&s.Buffer, "+$%s#%02x", reply, sum)
		}
	}
	return len(p), nil
}

func (*stub) Close() error                { return nil }
func (*stub) SetDeadline(time.Time) error { return nil }

func FuzzRemote(f *testing.F) {
	const common = "? T05thread:p1.1;\nH OK\nZ OK\nz OK\nM OK\nP OK\nD OK\nqfThreadInfo mp1.1,p1.2\nqsThreadInfo l\nvCont? vCont;c;C;s;S\nqAttached 1\n" +
		"vCont; T05swbreak:;10:0010000000000000;thread:p1.2;\nvCont; T0bwatch:20;thread:p1.1;\nvCont; O6869\nvCont; W00;process:1\ng 0*~0*~0*~0*~0*~10\np 0010000000000000\nm 554889e50*~\n"
	for _, name := range []string{"i386:x86-64", "arm", "aarch64", "riscv:rv64"} {
		f.Add("qSupported PacketSize=100;qXfer:features:read+;multiprocess+;QStartNoAckMode+;qXfer:auxv:read+\nQStartNoAckMode OK\nqXfer:auxv l\x09\x00\x00\x00\x00\x00\x00\x00}\x03\n" +
			"qXfer:features:read:target l<target><architecture>" + name + `</architecture><xi:include href="r"/></target>` + "\n" +
			`qXfer:features:read:r l<feature><reg name="rip" bitsize="64" regnum="2"/><reg name="pc" bitsize="64"/><reg name="sp" bitsize="32"/><reg name="rsp" bitsize="64"/></feature>` + "\n" + common)
	}
	f.Fuzz(func(t *testing.T, text string) {
		testbed.Frugal(t, 256)
		p, err := gdbremote.Open(&rsp.Stub{Conn: &rsp.Conn{Stream: &stub{lines: strings.Split(text, "\n"), left: 500}}}, gdbremote.Options{})
		if err != nil {
			return
		}
		remote, err := open.Remote(p, control.Options{Warn: ignore})
		for i := 0; err == nil && i < 4; i++ {
			_, _ = triage.Examine(remote)
			_, err = control.Run(remote)
		}
		_ = p.Close()
	})
}

// FuzzMethods takes its text as a file of method IDs and as a perf map, and looks for markers in the code.
func FuzzMethods(f *testing.F) {
	code := []byte("\x01\xc0\x00\xe3\x00\xc0\x40\xe3\x00\x40\x2d\xe9\x00\x00\xa0\xe1\x00\x00\xa0\xe1")
	for _, seed := range []string{"1 0 main\n1 8 inner (inlined)\n", "# all\r\n1f a.B.c(int);\r\n1f d.E.f() 10 16\r\n", "1000 10 first\n0x1008 8 second one\n"} {
		f.Add(seed, code)
	}
	path := filepath.Join(f.TempDir(), "methods")
	f.Fuzz(func(t *testing.T, text string, code []byte) {
		testbed.Frugal(t, 64)
		must(0, os.WriteFile(path, []byte(text), 0o600))
		for _, a := range []*arch.Arch{arch.ARM, arch.AMD64, arch.ARM64} {
			for _, files := range []generated.Files{{Methods: []string{path}}, {PerfMap: path}} {
				c := generated.Code{Files: files, Program: debuginfo.NewProgram(a, &objfile.Finder{}), Memory: &target.Bytes{Base: 0x1000, Data: append(code[:len(code):len(code)], make([]byte, 4096)...)}}
				c.PlaceAt(0x1000 + uint64(len(code)))
			}
		}
	})
}
