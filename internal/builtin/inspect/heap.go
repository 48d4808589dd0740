package inspect

import (
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/heap"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

const enqueued = `t = launch("./queue", "20"); t.at("enqueue"); t.cont(); `

// onHeap makes a built-in of a target's heap, which is given the maker of chunk records.
func onHeap(run func(c *interp.Call, h *heap.Heap, chunk func(*heap.Chunk) value.Value) (value.Value, error)) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		v := c.Args[0]
		if v.IsPointer() {
			v = v.Shape().Dom.Value()
		}
		t := debug.TargetOf(v)
		if t == nil {
			return value.Nil, c.Wrong(0, "target, or a pointer into one")
		}
		h, err := interp.State[lastHeap](c.Interp).read(t)
		if err != nil {
			return value.Nil, err
		}
		d := debug.SessionOf(c.Interp).Value(t).Domain()
		return run(c, h, func(k *heap.Chunk) value.Value {
			if k == nil {
				return value.Nil
			}
			return value.NewRecord(recordsOf(c.Interp).chunk, d.Pointer(d.Model().Void, k.Addr), c.ULong(k.Size), c.Cid(string(k.State))).Value()
		})
	}
}

// lastHeap is the latest walk of a heap, which is good until the target's memory changes.
type lastHeap struct {
	heap    *heap.Heap
	cache   *target.Cache
	version uint64
}

func (l *lastHeap) read(t *control.Target) (*heap.Heap, error) {
	if l.heap != nil && l.cache == t.Cache && l.version == t.Cache.Version {
		return l.heap, nil
	}
	h, err := heap.Read(t, t.Program.Arch)
	if err != nil {
		return nil, err
	}
	if h.UnusedArena != 0 && hasOtherMalloc(t, h.UnusedArena) {
		return nil, heap.ErrNoArena
	}
	*l = lastHeap{h, t.Cache, t.Cache.Version}
	return h, nil
}

// hasOtherMalloc reports whether the program's malloc is not that of the library which holds an arena.
func hasOtherMalloc(t *control.Target, arena uint64) bool {
	malloc, _ := t.Program.LookSym("malloc") // a stripped static program has only the one
	return malloc != nil && t.Program.ModuleAt(malloc.Addr) != t.Program.ModuleAt(arena)
}

// incomplete returns the error for an answer that damage to the heap may have changed.
func incomplete(h *heap.Heap) error { return interp.Raised("the heap is damaged: " + h.Damage[0].Text) }

var heapBuiltins = []*interp.Builtin{
	interp.Def("heapchunks(t) -> list", "Returns the chunks of glibc's malloc by address, as records of addr, size and state: 'used, 'mmapped, 'free, 'tcache, 'fastbin or 'top. It fails if the heap is damaged.",
		enqueued+"tail(reverse(heapchunks(t)))[0].state => used",
		onHeap(func(_ *interp.Call, h *heap.Heap, chunk func(*heap.Chunk) value.Value) (value.Value, error) {
			if h.Damage != nil {
				return value.Nil, incomplete(h)
			}
			return value.Map(h.Chunks, func(k heap.Chunk) value.Value { return chunk(&k) }), nil
		})),
	interp.Def("heapchunk(p: cvalue)", "Returns the chunk that a pointer points into, or nil. The heap is walked once each time the target stops.",
		enqueued+"heapchunk(t.unwind()[0]`item).state => used",
		onHeap(func(c *interp.Call, h *heap.Heap, chunk func(*heap.Chunk) value.Value) (value.Value, error) {
			k := h.Find(c.Args[0].N)
			if k == nil && h.Damage != nil {
				return value.Nil, incomplete(h)
			}
			return chunk(k), nil
		})),
	interp.Def("heapdamage(t) -> list", "Returns what is wrong with the heap, as records of addr, text and chunk: the one whose overflow or use after free would explain it, or nil.",
		enqueued+"heapdamage(t) => [ ]",
		onHeap(func(c *interp.Call, h *heap.Heap, chunk func(*heap.Chunk) value.Value) (value.Value, error) {
			return value.Map(h.Damage, func(d heap.Damage) value.Value {
				return value.NewRecord(recordsOf(c.Interp).damage, c.ULong(d.Addr), value.String(d.Text), chunk(d.Before)).Value()
			}), nil
		})),
}
