package whatis

import (
	"bytes"
	"fmt"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/open"
	"github.com/cqct/cqct/internal/target"
)

// Registers names the general registers that point into the size bytes at addr, as in "rbx of thread 7".
func Registers(t *control.Target, addr, size uint64) (names []string) {
	for _, thread := range t.Process.Threads() {
		regs, err := thread.Regs()
		for _, r := range t.Program.Arch.Registers {
			if err != nil || r.Number > t.Program.Arch.PC { // the rest are flags, segments and vectors
				continue
			}
			if v, known := regs.Get(r.Number); known && v-addr < size {
				names = append(names, fmt.Sprintf("%s of thread %d", r.Name, thread.ID()))
			}
		}
	}
	return names
}

// Refs returns the aligned words of the target's data that point into the size bytes at addr.
// Gaps lists the mappings of which some could not be read. Poll is called now and then, and may end the search.
func Refs(t *control.Target, addr, size uint64, poll func() error) (refs []uint64, gaps []target.Mapping, err error) {
	mappings, err := t.Mappings()
	if err != nil {
		return nil, nil, err
	}
	abi, block := t.Program.Arch.ABI, make([]byte, 1<<20)
	for _, m := range mappings {
		// Relocated constants, such as tables of functions, are read-only data of a module.
		if !m.Write && (m.Exec || t.Program.ModuleAt(m.Start) == nil) {
			continue
		}
		// A core lacks the end of a mapping or all of it, which may be terabytes. A kernel's dump lacks pages here and there.
		const patience = 256 << 20
		whole, lastRead := true, m.Start
		for at, singly := m.Start, uint64(0); at < m.End && (at-lastRead < patience || open.KernelOf(t) != nil); {
			part := block[:min(uint64(len(block)), m.End-at)]
			if at < singly {
				part = part[:min(len(part), target.PageSize)]
			}
			switch failure := t.Read(at, part); {
			case failure == nil:
				refs, lastRead = append(refs, search(part, at, addr, size, abi)...), at
			case !target.IsFault(failure):
				return nil, nil, failure
			case len(part) > target.PageSize: // read it again by pages
				singly = at + uint64(len(part))
				continue
			default:
				whole = false
			}
			if at += uint64(len(part)); at >= singly {
				if err := poll(); err != nil {
					return nil, nil, err
				}
			}
		}
		if !whole {
			gaps = append(gaps, m)
		}
	}
	return refs, gaps, nil
}

func search(data []byte, base, addr, size uint64, abi ctype.ABI) (found []uint64) {
	if size > 1 || addr == 0 {
		for i := 0; i+abi.Ptr <= len(data); i += abi.Ptr {
			if ctype.Uint(data[i:i+abi.Ptr], abi.Big)-addr < size {
				found = append(found, base+uint64(i))
			}
		}
		return found
	}
	word := make([]byte, abi.Ptr)
	ctype.PutUint(word, addr, abi.Big)
	skip := len(word) - len(bytes.TrimLeft(word, "\x00")) // bytes.Index is quickest when the first byte is rare
	for at := 0; ; at++ {
		i := bytes.Index(data[at:], word[skip:])
		if i < 0 {
			return found
		}
		if at += i; at%abi.Ptr == skip && bytes.Equal(data[at-skip:at], word[:skip]) {
			found = append(found, base+uint64(at-skip))
		}
	}
}
