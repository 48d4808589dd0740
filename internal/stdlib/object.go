package stdlib

import (
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A failure is the panic by which a reading gives up. None leaves the package.
type failure struct{ error }

func fail(err error) { panic(failure{err}) }

func must[T any](v T, err error) T {
	if err != nil {
		fail(err)
	}
	return v
}

// try runs a reading, and returns its failure.
func try(read func()) (err error) {
	defer func() {
		switch f := recover().(type) {
		case nil:
		case failure:
			err = f.error
		default:
			panic(f)
		}
	}()
	read()
	return nil
}

// Damage is the error for a container whose members contradict each other, as they may before it is constructed.
type Damage string

func (d Damage) Error() string { return string(d) }

// Misuse is the error for what would throw or be undefined in the program: a subscript out of range, a missing key, an empty pointer.
type Misuse string

func (m Misuse) Error() string { return string(m) }

func misuse(format string, args ...any) error { return Misuse(fmt.Sprintf(format, args...)) }

// IsFinding reports whether an error says something of the program's state, as a fault does, and is no mistake in the expression.
func IsFinding(err error) bool {
	_, damaged := errors.AsType[Damage](err)
	_, misused := errors.AsType[Misuse](err)
	return damaged || misused
}

// expect fails with Damage unless something holds.
func expect(holds bool, format string, args ...any) {
	if !holds {
		fail(Damage(fmt.Sprintf(format, args...)))
	}
}

// An object is a container, with the memory in which its elements are.
type object struct {
	target.Object
	mem   target.Memory
	model *ctype.Model
}

func (o object) part(f ctype.Field) target.Object {
	return target.Object{Type: f.Type, Addr: o.Addr + uint64(f.Off), Held: o.Held}
}

// get reads a member that is a number or a pointer.
func (o object) get(f ctype.Field) uint64 {
	t := f.Type.Strip()
	if !t.IsScalar() && t.Kind != ctype.Bitfield {
		fail(fmt.Errorf("its member %s is no number or pointer", f.Name))
	}
	return must(target.Load(o.In(o.mem), t, o.Addr+uint64(f.Off)))
}

// word reads the pointer that lies some words after an address.
func (o object) word(addr uint64, words int) uint64 {
	return must(target.Load(o.mem, o.model.Bases[ctype.PtrInt], addr+uint64(words*o.model.Ptr.Size())))
}

// to returns another object in the same target.
func (o object) to(other target.Object) object { return object{other, o.mem, o.model} }

// A bit is the memory of one element of a vector<bool>, which it shows as a byte.
type bit struct {
	mem  target.Memory
	addr uint64
	mask byte
}

// bitAt returns a bit of an array of words.
func (o object) bitAt(words, i uint64) target.Object {
	offset := i / 8
	if o.model.Big() {
		offset ^= uint64(o.model.Ptr.Size() - 1)
	}
	return target.Object{Type: o.model.Bases[ctype.Bool], Held: &bit{o.mem, words + offset, 1 << (i % 8)}}
}

func (b *bit) Read(_ uint64, p []byte) error {
	var whole [1]byte
	err := b.mem.Read(b.addr, whole[:])
	clear(p)
	if len(p) > 0 && whole[0]&b.mask != 0 {
		p[0] = 1
	}
	return err
}

func (b *bit) Write(_ uint64, p []byte) error {
	var whole [1]byte
	if err := b.mem.Read(b.addr, whole[:]); err != nil {
		return err
	}
	whole[0] &^= b.mask
	if len(p) > 0 && p[0] != 0 {
		whole[0] |= b.mask
	}
	return target.Write(b.mem, b.addr, whole[:])
}
