// Package file has the built-ins for files and formatted output.
package file

import (
	"cmp"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
)

// A File is the Host of a file value: a system descriptor or a set of callbacks.
type File struct {
	Name   string
	Closed bool

	// Read returns at most n bytes, or nil at the end. Write returns a long count, or -1.
	Read  func(n uint64) (value.Value, error)
	Write func(s []byte) (value.Value, error)
	Close func() error

	// FD is the descriptor, or -1 for callbacks.
	FD int
}

// Value returns a new file value for f.
func (f *File) Value() value.Value { return value.NewHandle("fd", nil, f).Value() }

// Of returns the File behind v, or nil if v is not a file.
func Of(v value.Value) *File {
	f, _ := v.Host().(*File)
	return f
}

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Output and files", Builtins: slices.Concat(printing, files, descriptors, paths, streams),
	Classes: []*interp.Class{streamClass}, Setup: standardFiles}

func standardFiles(m *interp.Interp) {
	count := func(n int, err error) (value.Value, error) {
		if err != nil {
			n = -1
		}
		return m.Long(int64(n)), nil
	}
	stdout := &File{Name: "<stdout>", FD: 1, Write: func(s []byte) (value.Value, error) {
		m.Printed = true
		return count(m.Out.Write(s))
	}}
	stderr := &File{Name: "<stderr>", FD: 2, Write: func(s []byte) (value.Value, error) {
		_ = m.Out.Flush() // the error stays in Out
		return count(m.Config.Stderr.Write(s))
	}}
	stdout.Close = func() error { return cmp.Or(m.Out.Flush(), hangUp(m.Config.Stdout)) }
	m.DefineLazily("stdin", false, func() (value.Value, error) { return System(m, 0, "<stdin>").Value(), nil })
	m.DefineLazily("ions", false, func() (value.Value, error) {
		return m.Run(&syntax.Source{Name: "ions", Text: []byte("@names clp64le { enum Fflag { Fread = 4, Fwrite = 8 }; };")}, false)
	})
	m.Define("stdout", stdout.Value(), false)
	m.Define("stderr", stderr.Value(), false)
}

// Write writes s to a file value, and returns the count. The file may keep s.
func Write(fd value.Value, s []byte) (value.Value, error) {
	f := Of(fd)
	switch {
	case f == nil:
		return value.Nil, errors.New("operand 1 to write must be a fd")
	case f.Closed:
		return value.Nil, errors.New("attempt to write to closed file descriptor")
	case f.Write == nil:
		return value.Nil, errors.New("write on a fd with no writer")
	}
	return f.Write(s)
}

// Print writes s to whatever file the variable stdout holds.
func Print(m *interp.Interp, s []byte) (value.Value, error) {
	return Write(m.Intern("stdout").Global, s)
}

// Read reads at most n bytes from a file value. It returns nil at the end.
func Read(fd value.Value, n uint64) (value.Value, error) {
	f := Of(fd)
	switch {
	case f == nil:
		return value.Nil, errors.New("operand 1 to read must be a fd")
	case f.Closed:
		return value.Nil, errors.New("attempt to read from closed file descriptor")
	case f.Read == nil:
		return value.Nil, errors.New("read on a fd with no reader")
	}
	return f.Read(n)
}

// ReadFull appends n bytes of a file value to data, or as many as there are.
func ReadFull(fd value.Value, data []byte, n uint64) ([]byte, error) {
	for n > 0 {
		piece, err := Read(fd, n)
		if err != nil || piece.IsNil() {
			return data, err
		}
		if piece.Kind() != value.KString {
			return data, errors.New("the file's reader returned something other than a string")
		}
		got := piece.Str().Bytes
		if err := value.CheckBytes(uint64(len(data) + len(got))); err != nil || len(got) == 0 {
			return data, err
		}
		data, n = append(data, got...), n-min(n, uint64(len(got)))
	}
	return data, nil
}

// onFile makes a built-in whose first argument is a file.
func onFile(run func(*interp.Call, *File) (value.Value, error)) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		if f := Of(c.Args[0]); f != nil {
			return run(c, f)
		}
		return value.Nil, c.Wrong(0, "fd")
	}
}

// callbackFile is mkfd.
func callbackFile(c *interp.Call) (value.Value, error) {
	for i := range 3 {
		if c.Has(i) && !c.Args[i].IsProc() {
			return value.Nil, c.Wrong(i, "closure")
		}
	}
	m, read, write, closer := c.Interp, c.Args[0], c.Args[1], c.Args[2]
	f := &File{Name: cmp.Or(c.String(3), unnamed), FD: -1}
	if read.IsProc() {
		f.Read = func(n uint64) (value.Value, error) { return m.Call(read, m.ULong(n)) }
	}
	if write.IsProc() {
		f.Write = func(s []byte) (value.Value, error) { return m.Call(write, value.Bytes(s)) }
	}
	if closer.IsProc() {
		f.Close = func() error {
			_, err := m.Call(closer)
			return err
		}
	}
	return f.Value(), nil
}

const unnamed = "<unnamed>"

var files = []*interp.Builtin{
	interp.Def("read(fd: file, n: count) -> string", "Reads once, and returns at most n bytes, or nil at the end of the file.", `p = sockpair(); write(p[0], "abc"); read(p[1], 2) => "ab"`,
		func(c *interp.Call) (value.Value, error) { return Read(c.Args[0], c.Args[1].N) }).Counted(),
	interp.Def("fread(fd: file, n: count) -> string", "Reads until it has n bytes or the file ends. It returns nil if there were none.",
		`fread(mkfd(@lambda(n) { "ab"; }, nil, nil), 4) => "abab"`, onFile(func(c *interp.Call, _ *File) (value.Value, error) {
			data, err := ReadFull(c.Args[0], nil, c.Args[1].N)
			if len(data) == 0 {
				return value.Nil, err
			}
			return value.Bytes(data), err
		})).Counted(),
	interp.Def("write(fd: file, s: string) -> long", "Writes s, and returns the count of bytes, or -1.", `write(stdout, "") => 0`,
		func(c *interp.Call) (value.Value, error) { return Write(c.Args[0], c.Bytes(1)) }).Counted(),
	interp.Def("close(fd: file)", "Closes a file. A second call does nothing.", `f = open("new", "w"); close(f); isclosed(f) => 1`,
		onFile(func(_ *interp.Call, f *File) (value.Value, error) {
			was := f.Closed
			if f.Closed = true; was || f.Close == nil {
				return value.Nil, nil
			}
			return value.Nil, f.Close()
		})).Counted().Effects(),
	interp.Def("isclosed(fd: file) -> bool", "Reports whether a file is marked as closed.", "isclosed(stdout) => 0",
		onFile(func(c *interp.Call, f *File) (value.Value, error) { return c.Bool(f.Closed), nil })),
	interp.Def("setclosed(fd: file)", "Marks a file as closed, without closing it.", "setclosed(stdin); isclosed(stdin) => 1",
		onFile(func(_ *interp.Call, f *File) (value.Value, error) {
			f.Closed = true
			return value.Nil, nil
		})),
	interp.Def("mkfd(rd, wr, cl, name?: text) -> file", "Returns a file whose read, write and close call rd(n), wr(s) and cl(). Any of them may be nil.",
		`write(mkfd(nil, strlen, nil), "abc") => 3`, callbackFile).Counted(),
	interp.Def("fdname(fd: file) -> string", "Returns the name of a file: usually its path, as it was given.", `fdname(stdin) => "<stdin>"`,
		onFile(func(_ *interp.Call, f *File) (value.Value, error) { return value.String(f.Name), nil })),
	interp.Def("isfd(v) -> bool", "Reports whether v is a file.", "isfd(stdout) => 1", func(c *interp.Call) (value.Value, error) { return c.Bool(Of(c.Args[0]) != nil), nil }),
}
