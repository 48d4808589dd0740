package interp

import (
	"bytes"
	"errors"

	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// SpaceClass has the methods of every built-in address space.
var SpaceClass = &Class{Name: "as", Methods: []*Builtin{
	Def("as.get(r: range) -> string", "Returns the bytes in a range.", `mksas("bytes").get(mkrange(1, 3)) => "yte"`,
		onSpace(func(c *Call, s *value.Space) (Value, error) {
			r := c.Args[0].Pair()
			p, err := value.ReadBytes(s.Mem, r.Car.N, r.Cdr.N)
			return value.Bytes(p), err
		})),
	Def("as.put(r: range, s: string)", "Stores the bytes of s in a range.", `s = "bytes"; mksas(s).put(mkrange(1, 1), "i"); s => "bites"`,
		onSpace(func(c *Call, s *value.Space) (Value, error) {
			r := c.Args[0].Pair()
			if r.Cdr.N > uint64(len(c.Bytes(1))) {
				return value.Nil, errors.New("short put")
			}
			return value.Nil, target.Write(s.Mem, r.Car.N, c.Bytes(1)[:r.Cdr.N])
		})),
	Def("as.map() -> vector", "Returns the accessible ranges, ascending.", `mkzas(16).map() => vector( <range 0x0 0x10> )`,
		onSpace(func(c *Call, s *value.Space) (Value, error) {
			maps, err := s.Mappings()
			ranges := make([]Value, len(maps))
			for i, m := range maps {
				ranges[i] = c.Range(m.Start, m.End-m.Start)
			}
			return value.NewVector(ranges).Value(), err
		})),
	Def("as.ismapped(r: range) -> bool", "Reports whether all of a range is accessible.", `mkzas(16).ismapped(mkrange(8, 9)) => 0`,
		onSpace(func(c *Call, s *value.Space) (Value, error) {
			ok, err := s.IsMapped(c.Args[0].Pair().Car.N, c.Args[0].Pair().Cdr.N)
			return c.Bool(ok), err
		})),
}}

func onSpace(run func(*Call, *value.Space) (Value, error)) func(*Call) (Value, error) {
	return func(c *Call) (Value, error) {
		switch c.This.Kind() {
		case value.KDomain:
			return run(c, c.This.Domain().Space)
		case value.KSpace:
			return run(c, c.This.Space())
		}
		return value.Nil, c.Wrong(0, "addressspace")
	}
}

// complete reports whether a table has the named methods, or a dispatcher.
func complete(methods *value.Table, names ...string) bool {
	for _, name := range names {
		if methods.Field(name).IsNil() {
			return !methods.Field("dispatch").IsNil()
		}
	}
	return true
}

// scriptedSpace is the memory of an address space written in the language. Nothing is cached.
type scriptedSpace struct {
	m    *Interp
	this Value
}

// NewSpace returns the address space that a table of methods defines.
func (m *Interp) NewSpace(methods *value.Table, name string) (*value.Space, error) {
	if !complete(methods, "get", "put", "map", "ismapped") {
		return nil, suggest.Text(errors.New("incompletely defined address space"), "it needs get, put, map and ismapped, or else dispatch")
	}
	mem := &scriptedSpace{m: m}
	s := value.NewSpace(mem, name)
	s.Methods, mem.this = methods, s.Value()
	return s, nil
}

func (s *scriptedSpace) Read(addr uint64, p []byte) error {
	v, err := s.m.Send(s.this, "get", s.m.Range(addr, uint64(len(p))))
	switch {
	case err != nil:
		return err
	case v.Kind() != value.KString:
		return errors.New("get method returned non-string")
	case len(v.Str().Bytes) != len(p):
		return errors.New("get method returned wrong number of bytes")
	}
	copy(p, v.Str().Bytes)
	return nil
}

func (s *scriptedSpace) Write(addr uint64, p []byte) error {
	_, err := s.m.Send(s.this, "put", s.m.Range(addr, uint64(len(p))), value.String(p))
	return err
}

func (s *scriptedSpace) IsMapped(addr, n uint64) (bool, error) {
	v, err := s.m.Send(s.this, "ismapped", s.m.Range(addr, n))
	return v.True(), err
}

func (s *scriptedSpace) Mappings() (maps []target.Mapping, err error) {
	v, err := s.m.Send(s.this, "map")
	if err != nil {
		return nil, err
	}
	invalid := errors.New("map method returned something other than a vector of ranges")
	if v.Kind() != value.KVector {
		return nil, invalid
	}
	for _, r := range v.List().Items {
		if r.Kind() != value.KRange {
			return nil, invalid
		}
		maps = append(maps, target.Mapping{Start: r.Pair().Car.N, End: r.Pair().Car.N + r.Pair().Cdr.N, Read: true})
	}
	return maps, nil
}

// ReadString makes its calls in a fixed order, since programs that trace their address spaces see it.
func (s *scriptedSpace) ReadString(addr uint64) ([]byte, error) {
	maps, err := s.Mappings()
	if err != nil {
		return nil, err
	}
	var left uint64 // bytes to the end of the range
	for _, m := range maps {
		if size := m.End - m.Start; addr >= m.Start && addr-m.Start < size {
			left = m.End - addr
		}
	}
	var n uint64
	for {
		mapped, err := false, error(nil)
		if left > 0 || n > 0 {
			if mapped, err = s.IsMapped(addr+n, 1); err != nil {
				return nil, err
			}
		}
		if !mapped && n == 0 {
			return nil, value.OutOfBounds("read", addr, 1)
		}
		if !mapped || n == left {
			break
		}
		piece, err := value.ReadBytes(s, addr+n, min(left-n, target.PageSize-(addr+n)%target.PageSize))
		if err != nil {
			return nil, err
		}
		before, _, found := bytes.Cut(piece, []byte{0})
		if n += uint64(len(before)); found {
			break
		}
	}
	return value.ReadBytes(s, addr, n)
}
