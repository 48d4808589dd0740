// Package heap reads the chunks of glibc's malloc (2.27 to 2.43) from a target's memory. It needs no debug info.
package heap

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A Heap is the chunks of every arena, by address, and what is wrong with them.
type Heap struct {
	Chunks []Chunk
	Damage []Damage

	// UnusedArena is the address of the main arena, if malloc has yet to set that up. The heap is then empty.
	UnusedArena uint64
}

// A Chunk is one block of the allocator's.
type Chunk struct {
	Addr, Size uint64 // as malloc and malloc_usable_size give them
	State      State
}

// A State says who has a chunk.
type State string

// The states. A chunk that is not Used or Mapped is free.
const (
	Used    State = "used"
	Mapped  State = "mmapped" // used, in a mapping of its own
	Free    State = "free"
	Tcache  State = "tcache"
	Fastbin State = "fastbin"
	Top     State = "top"
)

// InUse reports whether the program has the chunk.
func (c Chunk) InUse() bool { return c.State == Used || c.State == Mapped }

// Damage is something that malloc cannot have written. No chunks are known between a damaged size and the end of its region.
type Damage struct {
	Addr   uint64 // of the word that is wrong
	Text   string
	Before *Chunk // the chunk whose overflow or use after free would explain it, if any
}

// Find returns the chunk that holds an address, or nil.
func (h *Heap) Find(addr uint64) *Chunk {
	i := sort.Search(len(h.Chunks), func(i int) bool { return h.Chunks[i].Addr+h.Chunks[i].Size > addr })
	if i < len(h.Chunks) && h.Chunks[i].Addr <= addr {
		return &h.Chunks[i]
	}
	return nil
}

// A Target is memory that can list its mappings, with the paths of their files.
type Target interface {
	target.Memory
	target.Mapper
}

// ErrNoArena is the error for a program that does not have glibc's malloc.
var ErrNoArena = errors.New("found no arena of glibc's malloc: the program has another allocator, or a glibc whose layout is not that of 2.27 to 2.43")

// The flags in a chunk's size, and the numbers of bins.
const (
	prevInUse, isMapped, flagBits = 1, 2, 7
	bins                          = 127
	page                          = 4096
)

type reader struct {
	Heap
	mem         Target
	maps        []target.Mapping
	big         bool
	word, align uint64

	fastbins, top, bins, next, systemMem uint64 // offsets in a malloc_state
}

// Read walks the heap of a stopped target.
func Read(t Target, a *arch.Arch) (_ *Heap, err error) {
	w := uint64(a.ABI.Ptr)
	r := &reader{mem: t, big: a.ABI.Big, word: w, align: 2 * w}
	fastbins := uint64(10)
	if a == arch.I386 {
		r.align, fastbins = 16, 11
	}
	if r.maps, err = t.Mappings(); err != nil {
		return nil, err
	}
	arenas := r.findArenas(8+w, fastbins)
	if arenas == nil { // since 2.43 there are no fastbins
		arenas = r.findArenas(8, 0)
	}
	if arenas == nil {
		return r.unusedHeap()
	}
	r.mainRegion(arenas[0])
	for _, arena := range arenas[1:] {
		r.regions(arena)
	}
	r.sort()
	r.mappedChunks()
	r.sort()
	for _, arena := range arenas {
		r.freeLists(arena)
	}
	if !r.tcaches() {
		if minor := r.release(); minor > newestKnown {
			return nil, fmt.Errorf("cannot tell the free chunks of glibc 2.%d: its caches are not laid out as those of 2.27 to 2.%d", minor, newestKnown)
		}
	}
	return &r.Heap, nil
}

func (r *reader) sort() {
	slices.SortFunc(r.Chunks, func(a, b Chunk) int { return cmp.Compare(a.Addr, b.Addr) })
}

// unreadable is what at gives for memory that is not there. It passes for no size and no link.
const unreadable = ^uint64(0)

func (r *reader) sized(addr, size uint64) uint64 {
	var p [8]byte
	if r.mem.Read(addr, p[:size]) != nil {
		return unreadable
	}
	return ctype.Uint(p[:size], r.big)
}

func (r *reader) at(addr uint64) uint64 { return r.sized(addr, r.word) }

func (r *reader) damaged(addr uint64, before *Chunk, format string, args ...any) {
	if before != nil {
		before = new(*before)
	}
	r.Damage = append(r.Damage, Damage{addr, fmt.Sprintf(format, args...), before})
}

// findArenas knows the main arena, in the data of libc or of a static program, by its
// last bin, which is always empty, and by the ring of arenas that comes back to it.
// It is given where the arena has its fastbins, and how many.
func (r *reader) findArenas(fastbinsAt, fastbins uint64) []uint64 {
	r.fastbins, r.top = fastbinsAt, fastbinsAt+fastbins*r.word
	r.bins = r.top + 2*r.word
	r.next = r.bins + 2*bins*r.word + 16
	r.systemMem = r.next + 3*r.word
	for _, m := range r.dataMappings() {
		for arena := m.Start; arena+r.next < m.End; arena += r.word {
			last := arena + r.bins + 2*(bins-1)*r.word
			if r.at(last) != last-2*r.word {
				continue
			}
			ring := []uint64{arena}
			for next := r.at(arena + r.next); next != unreadable && len(ring) < 1<<12; next = r.at(next + r.next) {
				if next == arena {
					return ring
				}
				ring = append(ring, next)
			}
		}
	}
	return nil
}

// dataMappings returns those in which the main arena may be, libc's first.
func (r *reader) dataMappings() []target.Mapping {
	var libc, others []target.Mapping
	for _, m := range r.maps {
		switch {
		case !m.Write || !strings.HasPrefix(m.Path, "/") || m.End-m.Start > 64<<20:
		case strings.HasPrefix(filepath.Base(m.Path), "libc"):
			libc = append(libc, m)
		default:
			others = append(others, m)
		}
	}
	return append(libc, others...)
}

// unusedHeap knows the main arena as its initialiser leaves it: all zeros up to next, which points back to it, and with one attached thread.
func (r *reader) unusedHeap() (*Heap, error) {
	const longest = 4096 // of an arena
	for _, m := range r.dataMappings() {
		for next := m.Start; next < m.End; next += r.word {
			arena := r.at(next)
			size := next - arena
			if size < 2*bins*r.word || size > longest || r.at(next+2*r.word) != 1 {
				continue
			}
			data := make([]byte, size)
			if r.mem.Read(arena, data) == nil && slices.Max(data) == 0 {
				return &Heap{UnusedArena: arena}, nil
			}
		}
	}
	return nil, ErrNoArena
}

// first returns the first address from addr on at which a chunk's header can be.
func (r *reader) first(addr uint64) uint64 {
	return (addr+2*r.word+r.align-1)&^(r.align-1) - 2*r.word
}

func (r *reader) mainRegion(arena uint64) {
	const noncontiguous = 2
	top, size := r.at(arena+r.top), r.at(arena+r.systemMem)
	i := slices.IndexFunc(r.maps, func(m target.Mapping) bool { return m.Start <= top && top < m.End })
	switch {
	case size == 0:
	case i < 0:
		r.damaged(arena+r.top, nil, "the main arena's top chunk is at %#x, which is not mapped", top)
	case r.sized(arena+4, 4)&noncontiguous != 0:
		r.damaged(arena, nil, "the main arena is in several pieces, since brk failed; its chunks cannot be listed")
	default:
		end := top + r.at(top+r.word)&^flagBits
		if end < top || end > r.maps[i].End || (end+r.align-1)&^(r.align-1)%page != 0 || size > end {
			end = r.maps[i].End
		}
		r.walk(r.first(end-size), end, top)
	}
}

// regions walks the heaps of an arena of threads. Each starts with a heap_info: arena, previous heap, size.
func (r *reader) regions(arena uint64) {
	heapMax, top := uint64(64<<20), r.at(arena+r.top)
	if r.word == 4 {
		heapMax = 1 << 20
	}
	for h, seen := top&^(heapMax-1), map[uint64]bool{}; h != 0; h = r.at(h + r.word) {
		size := r.at(h + 2*r.word)
		if r.at(h) != arena || size > heapMax || seen[h] {
			r.damaged(h, nil, "the heap at %#x does not belong to the arena at %#x, which lists it", h, arena)
			return
		}
		seen[h] = true
		start := h + arena%heapMax
		if start == arena {
			start += r.systemMem + 2*r.word
		}
		r.walk(r.first(start), h+size, top)
	}
}

// walk lists the chunks of a region, which ends in the top chunk or in fenceposts.
func (r *reader) walk(at, end, top uint64) {
	var before *Chunk
	for w := r.word; at+2*w <= end; {
		head := r.at(at + w)
		size := head &^ flagBits
		if before != nil && head != unreadable && head&prevInUse == 0 && head&isMapped == 0 && size%r.align == 0 && size <= end-at {
			if before.State = Free; r.at(at) != before.Size+w {
				r.damaged(at, before, "the chunk at %#x says that a free one of %d bytes precedes it, but that one has %d", at+2*w, r.at(at), before.Size+w)
			}
		}
		switch {
		case at == top && (size > end-at || end-at-size >= r.align):
			r.damaged(at+w, before, "the top chunk has size %#x, but %#x bytes are left", size, end-at)
			fallthrough
		case at == top:
			r.Chunks = append(r.Chunks, Chunk{at + 2*w, end - at - 2*w, Top})
			return
		case size <= 2*w && end-at <= 4*r.align:
			return
		case size < 4*w || size%r.align != 0 || size > end-at || head&isMapped != 0 || at < top && top < at+size:
			r.damaged(at+w, before, "the chunk at %#x has the impossible size %#x", at+2*w, head)
			return
		}
		r.Chunks = append(r.Chunks, Chunk{at + 2*w, size - w, Used})
		before, at = &r.Chunks[len(r.Chunks)-1], at+size
	}
}
