package control

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
)

// A register is the memory that holds one.
type register struct {
	f *Frame
	arch.Register
}

// bytes returns all of it, if some bytes at an offset lie within.
func (r register) bytes(offset uint64, n int) ([]byte, error) {
	if err := r.f.Valid(); err != nil {
		return nil, err
	}
	data, err := r.f.Register(r.Number)
	if err == nil && (offset > uint64(len(data)) || n > len(data[offset:])) {
		err = errors.New("the access lies outside " + r.Name)
	}
	return data, err
}

func (r register) Read(offset uint64, p []byte) error {
	data, err := r.bytes(offset, len(p))
	if err == nil {
		copy(p, data[offset:])
	}
	return err
}

func (r register) Write(offset uint64, p []byte) error {
	data, err := r.bytes(offset, len(p))
	if err != nil {
		return err
	}
	return r.f.SetRegister(r.Number, ctype.Uint(slices.Replace(data, int(offset), int(offset)+len(p), p...), r.f.Model().Big()))
}
