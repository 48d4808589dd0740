// Package encoding has the built-ins that hash, decompress and decode bytes.
package encoding

import (
	"compress/flate"
	"compress/zlib"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/whole"
)

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Encodings", Builtins: []*interp.Builtin{
	interp.Def("sha1(s: string) -> string", "Returns the SHA-1 hash of s, as 40 hex digits.", `sha1("abc") => "a9993e364706816aba3e25717850c26c9cd0d89d"`,
		func(c *interp.Call) (value.Value, error) {
			sum := sha1.Sum(c.Bytes(0))
			return value.String(hex.EncodeToString(sum[:])), nil
		}),
	interp.Def("inflate(x, max?: count) -> vector",
		"Decompresses raw DEFLATE from a string or a char pointer, and returns the data and the count of input bytes used. Output of max bytes or more is an error.",
		`inflate("\x4b\x4c\x4a\x06\x00 more") => vector( "abc", 5 )`, inflater(func(r io.Reader) (io.ReadCloser, error) { return flate.NewReader(r), nil })),
	interp.Def("inflatezlib(x, max?: count) -> vector", "Is inflate, for the zlib format.",
		`inflatezlib("\x78\x9c\x4b\x4c\x4a\x06\x00\x02\x4d\x01\x27") => vector( "abc", 11 )`, inflater(zlib.NewReader)),
	interp.Def("scalar2json(v) -> string", "Returns nil, a cvalue, a string or a cid as JSON, and for any other value nil. The module json is built on this.",
		`scalar2json(1 << 10) => "1024"`, scalarJSON),
	interp.Def("json2val(s: text)", "Returns the first JSON value in s. Objects become tables with string keys, arrays lists, true and false 1 and 0, and null nil.",
		`json2val("{\"a\": [1, -2, 0.5, null]}") => table([ "a" : [ 1, -2, 0.500000, <nil> ] ])`, fromJSON),
}}

// input is compressed bytes of unknown length. As an io.ByteReader, it is read no further than they go.
type input struct {
	ready []byte
	used  uint64

	mem  target.Memory // has the rest, from addr + used
	addr uint64
}

func (in *input) ReadByte() (byte, error) {
	if len(in.ready) == 0 {
		if in.mem == nil {
			return 0, io.EOF
		}
		// Memory may end anywhere, so a block that cannot be read is tried by the byte.
		const block = 256
		at := in.addr + in.used
		piece := make([]byte, block-at%block)
		err := in.mem.Read(at, piece)
		if target.IsFault(err) {
			piece = piece[:1]
			err = in.mem.Read(at, piece)
		}
		if err != nil {
			return 0, err
		}
		in.ready = piece
	}
	b := in.ready[0]
	in.ready, in.used = in.ready[1:], in.used+1
	return b, nil
}

func (in *input) Read(p []byte) (n int, err error) {
	for ; n < len(p); n++ {
		if p[n], err = in.ReadByte(); err != nil {
			break
		}
	}
	return n, err
}

func inflater(open func(io.Reader) (io.ReadCloser, error)) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		in, name, limit := &input{}, c.Name(), uint64(value.MaxBytes)
		switch x := c.Args[0]; {
		case x.Kind() == value.KString:
			in.ready = c.Bytes(0)
		case x.IsText():
			in.mem, in.addr = x.Shape().Memory(), x.N
		default:
			return value.Nil, c.Wrong(0, "string or char pointer")
		}
		if c.Has(1) {
			limit = min(limit, c.Args[1].N)
		}
		var data []byte
		r, err := open(in)
		if err == nil {
			data, err = whole.Read(io.LimitReader(r, int64(limit)), int64(limit))
		}
		switch {
		case interp.Unwinding(err):
			return value.Nil, err
		case err != nil:
			return value.Nil, fmt.Errorf("%s: %w", name, err)
		case uint64(len(data)) == limit:
			return value.Nil, fmt.Errorf("%s: the output has %d bytes or more", name, limit)
		}
		return value.VectorOf(value.Bytes(data), c.ULong(in.used)), nil
	}
}
