package kernel

import (
	"encoding/binary"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/testbed"
)

func quiet() core.Options { return core.Options{Finder: &objfile.Finder{}, Warn: func(string) {}} }

// FuzzKdump damages makedumpfile's format, around two pages that are no kernel.
func FuzzKdump(f *testing.F) {
	const block, info = 4096, "OSRELEASE=6\nPAGESIZE=4096\nNUMBER(phys_base)=0\nSYMBOL(init_top_pgt)=ffffffff80000000\nSYMBOL(_stext)=ffffffff80000000\n"
	good, packed := make([]byte, 6*block), snappy.Encode(nil, make([]byte, block))
	copy(good, kdumpMagic)
	copy(good[block+128:], info)
	copy(good[5*block:], packed)
	for at, v := range map[int]int{8: 6, 428: block, 432: 1, 436: 2, block + 32: block + 128, block + 40: len(info), 3 * block: 3,
		4 * block: 5 * block, 4*block + 8: block, 4*block + 24: 5 * block, 4*block + 32: len(packed), 4*block + 36: 4} {
		binary.LittleEndian.PutUint32(good[at:], uint32(v))
	}
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, edits []byte) {
		testbed.Frugal(t, 64)
		data := slices.Clone(good)
		testbed.Damage(edits, data[8:16], data[424:448], data[block:block+256], data[3*block:3*block+8], data[4*block:4*block+48], data[5*block:5*block+64])
		file := &core.File{Data: data}
		if pages, _, _, err := openKdump(file); err == nil {
			for frame := range pages.frames {
				pages.page(frame)
			}
		}
		_, _ = Open(file, nil, quiet())
	})
}

// copies is ram that keeps its own copy of each page that is read.
type copies struct {
	ram
	pages map[uint64][]byte
}

func (c copies) page(frame uint64) ([]byte, string) {
	if c.pages[frame] == nil {
		data, reason := c.ram.page(frame)
		if data == nil {
			return nil, reason
		}
		c.pages[frame] = slices.Clone(data)
	}
	return c.pages[frame], ""
}

// FuzzKernel damages the pages that are read of a real dump: one that the command's tests have cached.
func FuzzKernel(f *testing.F) {
	dumps, _ := filepath.Glob(testbed.Cache("panic-*", "elf"))
	if dumps == nil {
		f.Skip("needs a dump from the tests of cmd/cqct")
	}
	layout := must(must(core.Map(dumps[0])).ELF())
	var info []byte
	for key, value := range must(Open(layout.File, layout, quiet())).Info {
		info = append(info, key+"="+value+"\n"...)
	}
	read := func(pages map[uint64][]byte) {
		k := &Kernel{Program: debuginfo.NewProgram(arch.AMD64, quiet().Finder), Info: map[string]string{}, warn: quiet().Warn}
		if k.ram = (copies{segments{layout}, pages}); k.load(info, "dump", quiet()) == nil {
			for _, task := range k.Threads() {
				_, _ = task.Regs()
			}
			_, _ = k.Log()
			_, _ = k.Mappings()
		}
	}
	used := map[uint64][]byte{}
	read(used)
	frames := slices.Sorted(maps.Keys(used))
	f.Add([]byte("\x01\x00\x40\x01\x00\x01"))
	for first := 0; testbed.Fuzzing() && first < len(frames); first += 40 {
		var seed []byte
		for i := first; i < first+40; i++ {
			seed = append(seed, byte(i), byte(i>>8), byte(i*56), byte(i*7), 0xc0, 0xff)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, edits []byte) {
		testbed.Frugal(t, 1024)
		pages := map[uint64][]byte{}
		for ; len(edits) >= 6; edits = edits[6:] {
			page, _ := copies{segments{layout}, pages}.page(frames[int(binary.LittleEndian.Uint16(edits))%len(frames)])
			testbed.Damage(edits[2:6], page)
		}
		read(pages)
	})
}
