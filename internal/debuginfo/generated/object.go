package generated

import (
	"bytes"
	"debug/elf"
	"hash/crc32"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// Descriptor is the variable through which a JIT lists its ELF objects for GDB.
const Descriptor = "__jit_debug_descriptor"

// Bounds on that list, which a wild store can damage.
const maxObjects, maxObjectSize = 1 << 20, 1 << 28

// An object is an ELF file in the process's memory.
type object struct {
	key    objectKey
	module *debuginfo.Module
}

// An objectKey tells an object from one that has since taken its place.
type objectKey struct {
	addr, size uint64
	ends       uint32 // a checksum of its start and its end, where the section headers are
}

func (c *Code) descriptors() (addrs []uint64) {
	if c.Descriptors != nil {
		return c.Descriptors()
	}
	for _, m := range c.Program.Modules() {
		if m.File != nil {
			for _, s := range m.File.Named(Descriptor) {
				addrs = append(addrs, s.Addr+m.Bias)
			}
		}
	}
	return addrs
}

func (c *Code) readObjects() {
	abi := c.Program.Arch.ABI
	word := uint64(abi.Ptr)
	sizeAt := 3 * word
	if word == 4 && !abi.X87 { // only i386 aligns it to 4
		sizeAt = 16
	}
	known, seen := map[objectKey]*debuginfo.Module{}, map[uint64]bool{}
	for _, o := range c.objects {
		known[o.key] = o.module
	}
	var now []object
	for _, descriptor := range c.descriptors() {
		first := c.bytes(descriptor+8+word, word)
		if first == nil { // the process has gone, and what we have is all there is
			return
		}
		for at := ctype.Uint(first, abi.Big); at != 0 && !seen[at] && len(seen) < maxObjects; {
			entry := c.bytes(at, sizeAt+8)
			if seen[at] = true; entry == nil {
				break
			}
			key := objectKey{addr: ctype.Uint(entry[2*word:3*word], abi.Big), size: ctype.Uint(entry[sizeAt:], abi.Big)}
			if at = ctype.Uint(entry[:word], abi.Big); key.size > maxObjectSize {
				continue
			}
			n := min(key.size, 512)
			start, end := c.bytes(key.addr, n), c.bytes(key.addr+key.size-n, n)
			if !bytes.HasPrefix(start, []byte(elf.ELFMAG)) || end == nil {
				continue
			}
			if key.ends = crc32.ChecksumIEEE(slices.Concat(start, end)); known[key] == nil {
				f, err := objfile.Placed(c.bytes(key.addr, key.size), "[jit]")
				if err != nil {
					continue
				}
				known[key] = c.Program.NewModule(f, 0)
			}
			now = append(now, object{key, known[key]})
		}
	}
	c.objects = now
}

func (c *Code) objectAt(pc uint64) *debuginfo.Module {
	for _, o := range c.objects {
		if m := o.module; pc >= m.Low && pc < m.High && m.File.IsCode(pc) {
			return m
		}
	}
	return nil
}
