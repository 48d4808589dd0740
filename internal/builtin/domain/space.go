package domain

import (
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// heap is where malloc has got to. Addresses are never reused.
type heap struct{ next uint64 }

// block is the Host of an address space that malloc made.
type block struct{}

func malloc(c *interp.Call) (value.Value, error) {
	n, h := c.Args[0].N, interp.State[heap](c.Interp)
	if err := value.CheckBytes(n); err != nil {
		return value.Nil, err
	}
	addr := max(h.next, 1<<28)
	h.next = (addr + n + 31) &^ 15
	space := value.NewFlatSpace(addr, make([]byte, n), nil)
	space.Host = block{}
	d := value.NewDomain(c.Root("clp64le"), space, "")
	return d.Pointer(d.Model().Bases[ctype.Char], addr), nil
}

// onBlock makes a built-in that shares the bytes of malloc memory named by a pointer and a count.
func onBlock(share func(addr uint64, data []byte) value.Value) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		p := c.Args[0]
		if space := p.Shape().Dom.Space; space.Host == (block{}) {
			data, ok := space.Flat.Slice(p.N, c.Args[1].N)
			if !ok {
				return value.Nil, value.OutOfBounds("read", p.N, int(c.Args[1].N))
			}
			return share(p.N, data), nil
		}
		return value.Nil, c.Wrong(0, "pointer into memory from malloc")
	}
}

func window(readOnly error) func(*interp.Call) (value.Value, error) {
	return onBlock(func(addr uint64, data []byte) value.Value {
		space := value.NewFlatSpace(addr, data, readOnly)
		if readOnly == nil {
			space.Host = block{}
		}
		return space.Value()
	})
}

func sharedString(readOnly bool) func(*interp.Call) (value.Value, error) {
	return onBlock(func(_ uint64, data []byte) value.Value {
		s := value.Bytes(data)
		s.Str().ReadOnly = readOnly
		return s
	})
}

// growable is memory that a write past its end extends.
type growable struct{ target.Bytes }

func (g *growable) Read(addr uint64, p []byte) error {
	if g.Bytes.Read(addr, p) != nil {
		return &value.Bounds{Text: "xsas out of bounds get", Fault: target.Fault{Op: "read", Addr: addr, Size: len(p)}}
	}
	return nil
}

func (g *growable) Write(addr uint64, p []byte) error {
	if end := max(addr, addr+uint64(len(p))); end > uint64(cap(g.Data)) {
		if err := value.CheckBytes(end); err != nil {
			return err
		}
	}
	g.Data = append(g.Data, make([]byte, max(int(addr)+len(p)-len(g.Data), 0))...)
	copy(g.Data[addr:], p)
	return nil
}

func (g *growable) Mappings() ([]target.Mapping, error) {
	return []target.Mapping{{End: uint64(len(g.Data)), Read: true, Write: true}}, nil
}

var growableClass = &interp.Class{Name: "xsas", Methods: []*interp.Builtin{
	interp.Def("xsas.dat() -> string", "Returns a copy of what the space holds.", `p = mkxs(); p[1] = 'x'; asof(p).dat() => "\000x"`,
		interp.OnHost(func(_ *interp.Call, g *growable) (value.Value, error) { return value.String(g.Data), nil })),
}}

func newGrowable() *value.Space {
	g := &growable{}
	s := value.NewSpace(g, "xsas")
	s.Flat, s.Class, s.Host = &g.Bytes, growableClass, g
	return s
}

var spaces = []*interp.Builtin{
	interp.Def("mkas(methods: table, name?: text) -> addressspace", `Returns an address space whose methods are "get", "put", "map" and "ismapped", or "dispatch".`,
		`*(char*){mkas(["dispatch" : @lambda(a ...) { "A"; }])}0 => 65`, func(c *interp.Call) (value.Value, error) {
			s, err := c.NewSpace(c.Args[0].Table(), c.String(1))
			if err != nil {
				return value.Nil, err
			}
			return s.Value(), nil
		}),
	interp.Def("mksas(s: string) -> addressspace", "Returns an address space that shares the bytes of s, from address 0.", `*(char*){mksas("AB")}1 => 66`,
		func(c *interp.Call) (value.Value, error) { return value.NewStringSpace(c.Args[0].Str()).Value(), nil }),
	interp.Def("mkzas(n: count) -> addressspace", "Returns an address space of n zero bytes.", "*(int*){mkzas(4)}0 => 0", func(c *interp.Call) (value.Value, error) {
		if err := value.CheckBytes(c.Args[0].N); err != nil {
			return value.Nil, err
		}
		return value.NewStringSpace(value.NewStr(int(c.Args[0].N))).Value(), nil
	}),
	interp.Def("mknas() -> addressspace", "Returns an address space with nothing in it.", "mknas() => <as nullas>",
		func(*interp.Call) (value.Value, error) { return value.NewNullSpace().Value(), nil }),
	interp.Def("malloc(n: count) -> char*", "Returns a pointer to n zero bytes, in a new domain that maps nothing else. There is no free.",
		"p = malloc(2); p[1] = 7; p[1] => 7", malloc).Counted(),
	interp.Def("mkmas(p: cvalue, n: count) -> addressspace", "Returns an address space that shares n bytes of malloc memory, at the same addresses.",
		"p = malloc(2); *{mkmas(p, 1)}p = 7; *p => 7", window(nil)),
	interp.Def("mkmasx(p: cvalue, n: count) -> addressspace", "Is mkmas.", "p = malloc(2); *{mkmasx(p, 1)}p = 7; *p => 7", window(nil)),
	interp.Def("mkmasro(p: cvalue, n: count) -> addressspace", "Is mkmas, but a write faults.", "p = malloc(2); *p = 7; *{mkmasro(p, 1)}p => 7", window(value.ErrFault)),
	interp.Def("mkstrm(p: cvalue, n: count) -> string", "Returns a string that shares n bytes of malloc memory.", `p = malloc(2); s = mkstrm(p, 1); *p = 'A'; s => "A"`, sharedString(false)),
	interp.Def("mkstrmro(p: cvalue, n: count) -> string", "Is mkstrm, but read-only.", `mkstrmro(malloc(1), 1) => "\000"`, sharedString(true)),
	interp.Def("mkxsas() -> addressspace", "Returns an empty address space that a write past its end extends.", "mkxsas() => <as xsas>",
		func(*interp.Call) (value.Value, error) { return newGrowable().Value(), nil }).Counted(),
	interp.Def("mkxs() -> char*", "Returns a pointer to the start of a new mkxsas().", `p = mkxs(); putbytes(p, "hi"); stringof(p) => "hi"`, func(c *interp.Call) (value.Value, error) {
		return value.NewDomain(c.Lit.NS, newGrowable(), "").Pointer(c.Lit.Model().Bases[ctype.Char], 0), nil
	}).Counted(),
}
