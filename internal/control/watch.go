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
	target  *Target
	id      int
	object  target.Object
	handler func(f *Frame, old, now target.Object) error
	last    []byte
}

// MaxWatch bounds the size of a watched object, of which we keep a copy.
const MaxWatch = 1 << 30

// Watch calls handler after each write to an object, or with reads set after
// each access, with copies of its old and new values. With no handler, the run ends there.
func (t *Target) Watch(o target.Object, reads bool, handler func(f *Frame, old, now target.Object) error) (*Watch, error) {
	watcher, ok := t.Process.(target.Watcher)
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
	w := &Watch{target: t, object: o, handler: handler, last: make([]byte, size)}
	if err := t.Read(o.Addr, w.last); err != nil {
		return nil, err
	}
	if w.id, err = watcher.Watch(o.Addr, uint64(size), reads); err != nil {
		return nil, err
	}
	t.watches = append(t.watches, w)
	return w, nil
}

// Remove takes the watch away.
func (w *Watch) Remove() error {
	t := w.target
	if err := t.still(); err != nil || !slices.Contains(t.watches, w) {
		return err
	}
	t.watches = slices.DeleteFunc(t.watches, func(o *Watch) bool { return o == w })
	return t.Process.(target.Watcher).Unwatch(w.id)
}

// refreshWatches takes note of our own writes.
func (t *Target) refreshWatches() {
	for _, w := range t.watches {
		_ = t.Read(w.object.Addr, w.last) // if it is gone, so are the accesses to it
	}
}

func (t *Target) watched(stop target.Stop) error {
	i := slices.IndexFunc(t.watches, func(w *Watch) bool { return w.id == stop.ID })
	if i < 0 {
		return nil
	}
	w := t.watches[i]
	old, now := w.last, make([]byte, len(w.last))
	if t.Read(w.object.Addr, now) != nil || stop.Unsure && bytes.Equal(old, now) {
		return nil //nolint:nilerr // a system call has unmapped it, which is no access
	}
	w.last = bytes.Clone(now)
	f, err := t.Top(stop.Thread)
	if err != nil {
		return err
	}
	if t.place = f.Behind(); w.handler == nil {
		t.Stop()
		return nil
	}
	copied := func(data []byte) target.Object {
		return target.Object{Type: w.object.Type, Held: &target.Bytes{Data: data}}
	}
	return w.handler(&Frame{t.place, f.activation}, copied(old), copied(now))
}
