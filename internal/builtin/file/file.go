// Package file has the built-ins for files and formatted output.
package file

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/lang/interp"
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
var Library = &interp.Library{Topic: "Output and files", Builtins: slices.Concat(printing, files), Setup: standardFiles}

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

var files = []*interp.Builtin{
	interp.Def("write(fd: file, s: string) -> long", "Writes s, and returns the count of bytes, or -1.", `write(stdout, "") => 0`,
		func(c *interp.Call) (value.Value, error) { return Write(c.Args[0], c.Bytes(1)) }).Counted(),
	interp.Def("isfd(v) -> bool", "Reports whether v is a file.", "isfd(stdout) => 1", func(c *interp.Call) (value.Value, error) { return c.Bool(Of(c.Args[0]) != nil), nil }),
}
