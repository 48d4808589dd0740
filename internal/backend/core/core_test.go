package core

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A pattern is a process in which each page starts with its own address, up to a limit.
type pattern struct {
	target.Process
	limit uint64
}

func (pattern) Arch() *arch.Arch                 { return arch.AMD64 }
func (pattern) Pid() int                         { return 7 }
func (pattern) Auxv() (map[uint64]uint64, error) { return map[uint64]uint64{0: 0}, nil }

func (p pattern) Read(addr uint64, data []byte) error {
	if clear(data); addr >= p.limit {
		return io.EOF
	} else if len(data) >= 8 {
		ctype.PutUint(data[:8], addr, false)
	}
	return nil
}

func open(f *File) (*Core, error) {
	e, err := f.ELF()
	if err != nil {
		return nil, err
	}
	return New(e, Options{Finder: &objfile.Finder{}, Warn: func(string) {}}), nil
}

// save returns a core with one page in each of its segments, of which some have contents.
func save(t *testing.T, segments, filled int) *File {
	var mappings []target.Mapping
	for i := range uint64(segments) {
		mappings = append(mappings, target.Mapping{Start: 8192 * (i + 1), End: 8192*(i+1) + 4096, Read: true, Write: true})
	}
	thread := &Thread{id: 7, arch: arch.AMD64}
	thread.regs.Set(arch.AMD64.PC, 0x1234)
	path := filepath.Join(t.TempDir(), "core")
	if err := Save(path, pattern{limit: 8192 * uint64(filled+1)}, []target.Thread{thread}, mappings, "prog"); err != nil {
		t.Fatal(err)
	}
	f, err := Map(path)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestManySegments(t *testing.T) {
	c, err := open(save(t, 70000, 3))
	if err != nil {
		t.Fatal(err)
	}
	word := make([]byte, 8)
	if all, _ := c.Mappings(); len(all) != 70000 || c.Read(3*8192, word) != nil || ctype.Uint(word, false) != 3*8192 {
		t.Errorf("%d mappings; the third starts with %x", len(all), word)
	}
}

// TestSizeCostsNothing opens a core whose one segment has been made 10 GB long.
func TestSizeCostsNothing(t *testing.T) {
	const size, filesz = 10 << 30, 64 + 56 + 32
	small := save(t, 1, 1)
	data := slices.Clone(small.Data)
	ctype.PutUint(data[filesz:filesz+8], size, false)
	ctype.PutUint(data[filesz+8:filesz+16], size, false)
	path := small.Path + ".large"
	if err := errors.Join(os.WriteFile(path, data, 0o600), os.Truncate(path, size+4096)); err != nil {
		t.Fatal(err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f, err := Map(path)
	if err != nil {
		t.Fatal(err)
	}
	c, err := open(f)
	if err == nil {
		err = c.Read(size, make([]byte, 8))
	}
	if runtime.ReadMemStats(&after); err != nil || after.TotalAlloc-before.TotalAlloc > 64<<10 {
		t.Errorf("%v, after allocating %d bytes", err, after.TotalAlloc-before.TotalAlloc)
	}
}

// TestDamage opens cores with random bytes in their headers and notes. None may panic, and some must still open.
func TestDamage(t *testing.T) {
	good, random, opened := save(t, 4, 4), rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		data := slices.Clone(good.Data[:random.IntN(len(good.Data))+1])
		for range 6 {
			data[random.IntN(min(len(data), 1100))] = []byte{0, 1, 0xff, byte(random.Int())}[random.IntN(4)]
		}
		if c, err := open(&File{Data: data}); err == nil {
			all, _ := c.Mappings()
			for _, m := range all {
				_ = c.Read(m.End-5, make([]byte, 16))
			}
			_, _ = c.Image("", 0, 0)
			opened++
		}
	}
	if opened < 1000 {
		t.Errorf("only %d opened", opened)
	}
}
