package control

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A Watch reports the accesses to an object.
type Watch struct {
	// Own says that it belongs to an analysis, and is not among the user's.
	Own bool

	target  *Target
	id      int // 0 while it is not planted
	size    uint64
	reads   bool
	raw     func(f *Frame, near uint64) error
	object  target.Object
	handler func(f *Frame, old, now target.Object) error
	last    []byte
	scope   *scope // nil unless the object is on a stack
	removed bool
}

// watches is all that a target has of them.
type watches []*Watch

// find returns the watch that the back end knows by an id, or nil.
func (ws watches) find(id int) *Watch {
	for _, w := range ws {
		if w.id == id {
			return w
		}
	}
	return nil
}

// planted returns a copy of the list that has only those now in the process.
func (ws watches) planted() watches {
	return slices.DeleteFunc(slices.Clone(ws), func(w *Watch) bool { return w.id == 0 })
}

// overlaps reports whether the watched object has a byte in a range.
func (w *Watch) overlaps(addr, size uint64) bool {
	return addr-w.object.Addr < w.size || w.object.Addr-addr < size
}

// MaxWatch bounds the size of a watched object, of which we keep a copy.
const MaxWatch = 1 << 30

// Watch calls handler after each write to an object, or with reads set after
// each access, with copies of its old and new values. With no handler, the run ends there.
// A watch on an object in a frame ends with that frame.
func (t *Target) Watch(o target.Object, reads bool, handler func(f *Frame, old, now target.Object) error) (*Watch, error) {
	_, ok := t.Process.(target.Watcher)
	size, err := o.Type.Sizeof()
	if bits := o.Type.Strip(); bits.Kind == ctype.Bitfield {
		size, err = int64(bits.Pos+bits.Width+7)/8, nil
		if bits.Declared == nil {
			size = 8
		}
	}
	switch {
	case !ok:
		return nil, fmt.Errorf("%s cannot watch memory: %w", t.Name(), errors.ErrUnsupported)
	case err != nil:
		return nil, err
	case size == 0 || size > MaxWatch:
		return nil, fmt.Errorf("cannot watch %d bytes: an object must have from 1 to %d", size, MaxWatch)
	}
	w := &Watch{target: t, object: o, size: uint64(size), reads: reads, handler: handler, last: make([]byte, size)}
	if err := t.Read(o.Addr, w.last); err != nil && !t.gone() {
		return nil, err
	}
	if err := w.add(); err != nil {
		return w, err
	}
	if err := w.bind(); err != nil {
		return nil, errors.Join(err, w.Remove())
	}
	return w, t.hearSyscalls()
}

// WatchBytes is Watch for some memory, whatever it comes to be used for.
func (t *Target) WatchBytes(at target.Range, reads bool, handler func()) (*Watch, error) {
	if at.Size == 0 || at.Size > MaxWatch {
		return nil, fmt.Errorf("cannot watch %d bytes", at.Size)
	}
	o := target.Object{Type: ctype.ArrayOf(t.Program.Model().Bases[ctype.UChar], int64(at.Size)), Addr: at.Addr}
	w := &Watch{target: t, object: o, size: at.Size, reads: reads, last: make([]byte, at.Size)}
	w.handler = func(*Frame, target.Object, target.Object) error {
		handler()
		return nil
	}
	_ = t.Read(at.Addr, w.last) // it may be mapped at other times
	return w, w.add()
}

// WatchRange is an Own watch that keeps no copy. It calls handler after each write to a range,
// and perhaps at other times. If near is not 0, only bytes within 64 of it were written.
func (t *Target) WatchRange(addr, size uint64, handler func(f *Frame, near uint64) error) (*Watch, error) {
	w := &Watch{Own: true, target: t, object: target.Object{Addr: addr}, size: size, raw: handler}
	return w, w.add()
}

func (w *Watch) add() error {
	if !w.target.gone() {
		if err := w.plant(); err != nil {
			return err
		}
	}
	w.target.watches = append(w.target.watches, w)
	return nil
}

func (w *Watch) plant() (err error) {
	w.id, err = w.target.Process.(target.Watcher).Watch(w.object.Addr, w.size, w.reads)
	return err
}

// Remove takes the watch away.
func (w *Watch) Remove() error {
	t := w.target
	if err := t.still(); err != nil {
		return err
	}
	w.removed = true
	if !slices.Contains(t.watches, w) {
		return nil
	}
	t.watches = slices.DeleteFunc(t.watches, func(o *Watch) bool { return o == w })
	err := t.Process.(target.Watcher).Unwatch(w.id)
	if w.scope != nil {
		err = errors.Join(err, w.scope.trap.Remove())
	}
	if w.raw == nil {
		err = errors.Join(err, t.hearSyscalls())
	}
	return err
}

// RefreshWatches takes note of changes that are not the program's doing.
func (t *Target) RefreshWatches() {
	for _, w := range t.watches {
		_ = t.Read(w.object.Addr, w.last) // if it is gone, so are the accesses to it
	}
}

func (t *Target) watched(stop target.Stop) error {
	w := t.watches.find(stop.ID)
	if w == nil {
		return nil
	}
	if w.raw != nil {
		f, err := t.Top(stop.Thread)
		if err != nil {
			return err
		}
		t.place = f.Behind()
		return w.raw(&Frame{t.place, f.activation}, stop.Addr)
	}
	old, now := w.last, make([]byte, len(w.last))
	if t.Read(w.object.Addr, now) != nil || stop.Unsure && bytes.Equal(old, now) {
		return nil //nolint:nilerr // a system call has unmapped it, which is no access
	}
	if w.outlived(stop.Thread) {
		return w.expire()
	}
	w.last = bytes.Clone(now)
	f, err := t.Top(stop.Thread)
	if err != nil {
		return err
	}
	t.place = f.Behind()
	f = &Frame{t.place, f.activation}
	copied := func(data []byte) target.Object {
		return target.Object{Type: w.object.Type, Held: &target.Bytes{Data: data}}
	}
	return t.tell(w.Own, f, func() error {
		if w.handler == nil {
			t.Stop()
			return nil
		}
		return w.handler(f, copied(old), copied(now))
	})
}
