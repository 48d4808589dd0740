package command

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// copied is an object's bytes as they once were, at its own address, so that its pointers into itself still make sense.
type copied struct {
	addr     uint64
	data     []byte
	writable bool
}

func (c *copied) part(addr uint64, n int) ([]byte, error) {
	if offset := addr - c.addr; offset <= uint64(len(c.data)) && n <= len(c.data[offset:]) {
		return c.data[offset:][:n], nil
	}
	return nil, errors.New("that lies outside the value that was kept")
}

func (c *copied) Read(addr uint64, p []byte) error {
	data, err := c.part(addr, len(p))
	copy(p, data)
	return err
}

func (c *copied) Write(addr uint64, p []byte) error {
	if !c.writable {
		return errors.New("a value of the history cannot be changed")
	}
	data, err := c.part(addr, len(p))
	copy(data, p)
	return err
}

// maxValue bounds what is copied of one object.
const maxValue = 64 << 20

// keep returns a copy of an object, which stays as it is when the program runs on.
func (c *scope) keep(o target.Object) (target.Object, error) {
	t := o.Type.Strip()
	if t.Kind == ctype.Bitfield {
		bits, err := target.Load(o.In(c), t, o.Addr)
		if err != nil {
			return o, err
		}
		return c.keep(target.Holding(cmp.Or(t.Declared, t.Sub), bits))
	}
	size, err := t.Sizeof()
	switch {
	case err != nil || t.Kind == ctype.Const:
		return o, nil //nolint:nilerr // it has no bytes to keep
	case size > maxValue:
		return o, suggest.Text(fmt.Errorf("the value has %d bytes, and at most %d can be printed", size, maxValue), "print a part, as in a[0]@100")
	}
	kept := &copied{addr: o.Addr, data: make([]byte, size)}
	if err := o.In(c).Read(o.Addr, kept.data); err != nil {
		return o, err
	}
	return target.Object{Type: o.Type, Addr: o.Addr, Held: kept}, nil
}
