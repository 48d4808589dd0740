package domain

import (
	"bytes"
	"errors"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// extent checks that argument i is a pointer or an aggregate, and returns its memory and how
// many bytes are meant: as argument n says, or else those of what it points at.
func extent(c *interp.Call, i, n int) (target.Memory, uint64, error) {
	p := c.Args[i]
	if !p.IsPointer() && p.Kind() != value.KAggregate {
		return nil, 0, c.Wrong(i, "pointer")
	}
	if c.Has(n) {
		return p.Shape().Memory(), c.Args[n].N, nil
	}
	t := p.Shape().Bare
	if p.IsPointer() {
		t = t.Sub
	}
	size, err := t.Sizeof()
	return p.Shape().Memory(), uint64(size), err
}

func getBytes(c *interp.Call, i, n int) ([]byte, error) {
	mem, size, err := extent(c, i, n)
	if err != nil {
		return nil, err
	}
	return value.ReadBytes(mem, c.Args[i].N, size)
}

func putBytes(c *interp.Call, data []byte) (value.Value, error) {
	if !c.Args[0].IsPointer() {
		return value.Nil, c.Wrong(0, "pointer")
	}
	return value.Nil, target.Write(c.Args[0].Shape().Memory(), c.Args[0].N, data)
}

func memset(c *interp.Call) (value.Value, error) {
	x, n := c.Args[0], c.Arg(2).N
	if !x.IsText() && (!x.IsPointer() || !c.Has(2)) {
		return value.Nil, c.Wrong(0, "string or char pointer")
	}
	if !c.Has(2) {
		text, err := value.Text(x)
		if err != nil {
			return value.Nil, err
		}
		n = uint64(len(text))
	}
	if x.Kind() == value.KString && n > uint64(len(x.Str().Bytes)) {
		return value.Nil, errors.New("memset out of bounds")
	}
	if err := value.CheckBytes(n); err != nil {
		return value.Nil, err
	}
	data := bytes.Repeat([]byte{byte(c.Args[1].N)}, int(n))
	if x.Kind() != value.KString {
		return putBytes(c, data)
	}
	_, err := c.Put(x, c.Int(0), value.Bytes(data))
	return value.Nil, err
}

var memory = []*interp.Builtin{
	interp.Def("getbytes(p, n?: count) -> string", "Reads n bytes at a pointer, by default those of what it points at. It also takes an aggregate, such as the copies that watch gives.", `getbytes((short*)"abcd") => "ab"`, func(c *interp.Call) (value.Value, error) {
		data, err := getBytes(c, 0, 1)
		return value.Bytes(data), err
	}),
	interp.Def("putbytes(p, s: string)", "Writes all of s at a pointer, with no terminator.", `s = "abc"; putbytes((char*)s + 1, "X"); s => "aXc"`,
		func(c *interp.Call) (value.Value, error) { return putBytes(c, c.Bytes(1)) }),
	interp.Def("memcpy(dst, src, n: count)", "Copies n bytes between pointers of any domains. They may overlap.", `s = "abc"; memcpy((char*)s, (char*)"XY", 2); s => "XYc"`, func(c *interp.Call) (value.Value, error) {
		if !c.Args[0].IsPointer() {
			return value.Nil, c.Wrong(0, "pointer")
		}
		data, err := getBytes(c, 1, 2)
		if err != nil {
			return value.Nil, err
		}
		return putBytes(c, data)
	}),
	interp.Def("memset(x, byte: int, n?: count)", "Fills n bytes of a string, or at a char pointer; by default strlen(x) of them.", `s = "abc"; memset(s, '-', 2); s => "--c"`, memset),
	interp.Def("ismapped(p: cvalue, n?: count) -> bool", "Reports whether n bytes at p are accessible, by default those of what it points at.", `ismapped((int*)"abc") => 0`, func(c *interp.Call) (value.Value, error) {
		p, n := c.Args[0], c.Arg(1).N
		if n == 0 {
			var err error
			if _, n, err = extent(c, 0, len(c.Args)); err != nil {
				return value.Nil, err
			}
		}
		ok, err := p.Shape().Dom.Space.IsMapped(p.N, n)
		return c.Bool(ok), err
	}),
	interp.Def("cval2str(v: cvalue) -> string", "Returns the bytes of v, in its type's size and byte order.", `cval2str((short)0x4142) => "BA"`, func(c *interp.Call) (value.Value, error) {
		return value.Bytes(c.Args[0].Number().Bytes), nil
	}),
	interp.Def("stringof(p) -> string", "Returns the bytes at a char pointer, up to a NUL or the end of memory.", `stringof((char*)"ab\0c") => "ab"`, func(c *interp.Call) (value.Value, error) {
		if !c.Args[0].IsC() {
			return value.Nil, c.Wrong(0, "cvalue")
		} else if !c.Args[0].IsText() {
			return value.Nil, c.Wrong(0, "char* or unsigned char* cvalue")
		}
		text, err := value.Text(c.Args[0])
		return value.Bytes(text), err
	}),
}
