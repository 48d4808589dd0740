package kernel

import (
	"encoding/binary"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy"

	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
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

// FuzzKallsyms takes its input as the tables of a kernel's symbols.
func FuzzKallsyms(f *testing.F) {
	const base, tokens = 1 << 20, 512 // the index of tokens is all zeros
	f.Add(true, []byte("\x02\x00\x00\x00\x10\x00\x00\x00\xf0\xff\xff\xff\x00\x00\x00\x00Ta\x00\x00\x01\x00\x82\x00\x01\x02"))
	f.Fuzz(func(t *testing.T, relative bool, tables []byte) {
		testbed.Frugal(t, 64)
		k := &Kernel{Info: map[string]string{}, cache: target.NewCache(&target.Bytes{Base: base, Data: slices.Concat(make([]byte, tokens), tables, make([]byte, target.PageSize))})}
		for name, at := range map[string]int{"token_index": -tokens, "num_syms": 0, "offsets": 4, "relative_base": 8, "token_table": 16, "names": 20} {
			if relative || name != "relative_base" {
				k.Info["SYMBOL(kallsyms_"+name+")"] = fmt.Sprintf("%x", base+tokens+at)
			}
		}
		_ = attempt(func() { extend(k.kallsyms()) })
	})
}

// FuzzKernel damages the pages of a real dump, one that the command's tests have cached, that hold its modules, tasks and log.
// Its symbols and types are read once, since they take a hundred times as long as the rest.
func FuzzKernel(f *testing.F) {
	dumps, _ := filepath.Glob(testbed.Cache("panic-*", "elf"))
	if dumps == nil {
		f.Skip("needs a dump from the tests of cmd/cqct")
	}
	layout := must(must(core.Map(dumps[0])).ELF())
	k := must(Open(layout.File, layout, quiet()))
	read := func(pages map[uint64][]byte) {
		k.ram, k.tables, k.tasks, k.current, k.tasksErr = copies{segments{layout}, pages}, nil, nil, nil, nil
		k.cache.Drop()
		k.Program.SetModules([]*debuginfo.Module{k.image})
		_ = attempt(k.loadModules)
		for _, task := range k.Threads() {
			_, _ = task.Regs()
		}
		_, _ = k.Log()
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
		testbed.Frugal(t, 256)
		pages := maps.Clone(used)
		for ; len(edits) >= 6; edits = edits[6:] {
			frame := frames[int(binary.LittleEndian.Uint16(edits))%len(frames)]
			pages[frame] = slices.Clone(pages[frame])
			testbed.Damage(edits[2:6], pages[frame])
		}
		read(pages)
	})
}
