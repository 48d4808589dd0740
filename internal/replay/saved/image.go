package saved

import (
	"fmt"
	"os"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// An image is the memory of a checkpoint in a file. It is a log.Image, by way of a process that is made when first needed.
type image struct {
	process *Process
	part    part
	program int

	restored target.Restored // or nil
}

// maxRestored is how many of a run's images keep their processes.
const maxRestored = 4

// layout reads all but the contents.
func (m *image) layout() (portrait *target.Portrait, extents []extent, err error) {
	r := m.process.Run
	err = r.decode(&m.part, func(d *decoder) { portrait, extents = d.portrait(), d.extents(addressPages, r.pages.count) })
	return portrait, extents, err
}

func (m *image) restore() (target.Restored, error) {
	r := m.process.Run
	if m.restored != nil {
		r.restored = append(slices.DeleteFunc(r.restored, func(o *image) bool { return o == m }), m)
		return m.restored, nil
	}
	if len(r.restored) == maxRestored {
		if err := r.restored[0].release(); err != nil {
			return nil, err
		}
	}
	portrait, extents, err := m.layout()
	if err != nil {
		return nil, err
	}
	open := func(path string, addr uint64) (*os.File, string, error) {
		return m.process.OpenModule(m.program, path, addr)
	}
	m.restored, err = r.Restorer.Restore(portrait, target.Identity{Pid: m.process.Pid, Open: open}, func(write func(uint64, []byte) error) error {
		return r.pages.each(extents, write)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot restore a checkpoint of %s: %w", r.Path, err)
	}
	r.restored = append(r.restored, m)
	return m.restored, nil
}

func (m *image) release() error {
	r, restored := m.process.Run, m.restored
	r.restored = slices.DeleteFunc(r.restored, func(o *image) bool { return o == m })
	m.restored = nil
	return restored.Close()
}

func (m *image) Read(addr uint64, p []byte) error {
	restored, err := m.restore()
	if err != nil {
		return err
	}
	return restored.Read(addr, p)
}

func (m *image) Fork() (target.Replica, error) {
	restored, err := m.restore()
	if err != nil {
		return nil, err
	}
	return restored.Fork()
}

func (m *image) Differences(other target.Original, skip []target.Range, limit int) ([]uint64, error) {
	restored, err := m.restore()
	if err != nil {
		return nil, err
	}
	return restored.Differences(other, skip, limit)
}

// Close does nothing: the run has the memory, for whoever else needs it.
func (*image) Close() error { return nil }
