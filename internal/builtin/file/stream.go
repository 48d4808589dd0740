package file

import (
	"fmt"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

// A stream is a window on one direction of a connection. Address 0 is the first byte not yet flushed.
type stream struct {
	fd   value.Value
	data []byte
}

func (s *stream) Mappings() ([]target.Mapping, error) {
	return []target.Mapping{{End: uint64(len(s.data)), Read: true}}, nil
}

// end returns the address past an access, if a window can be that large.
func end(addr, n uint64) (uint64, error) {
	if addr > value.MaxBytes || n > value.MaxBytes-addr {
		return 0, fmt.Errorf("a stream holds at most %d bytes between flushes", uint64(value.MaxBytes))
	}
	return addr + n, nil
}

// An input takes from its file no more than has been asked for, so that select and read still work on the file.
type input struct {
	stream
	consumed uint64 // past the highest address read
}

// IsMapped waits for the bytes, but does not count them as consumed.
func (in *input) IsMapped(addr, n uint64) (bool, error) {
	limit, err := end(addr, n)
	if have := uint64(len(in.data)); err == nil && have < limit {
		in.data, err = ReadFull(in.fd, in.data, limit-have)
	}
	return uint64(len(in.data)) >= limit, err
}

func (in *input) Read(addr uint64, p []byte) error {
	if ok, err := in.IsMapped(addr, uint64(len(p))); err != nil {
		return err
	} else if !ok {
		return &target.Fault{Op: "read", Addr: addr, Size: len(p), Reason: fmt.Sprintf("the stream ends at %#x", len(in.data))}
	}
	in.consumed = max(in.consumed, addr+uint64(copy(p, in.data[addr:])))
	return nil
}

// ReadString asks for a byte at a time, since none may follow the NUL.
func (in *input) ReadString(addr uint64) (s []byte, err error) {
	for b := []byte{0}; ; s = append(s, b[0]) {
		if err := in.Read(addr+uint64(len(s)), b); target.IsFault(err) && len(s) > 0 {
			return s, nil
		} else if err != nil || b[0] == 0 {
			return s, err
		}
	}
}

func (in *input) flush(n uint64, counted bool) error {
	if !counted {
		n = in.consumed
	} else if err := in.Read(n, nil); err != nil {
		return err
	}
	in.data, in.consumed = in.data[n:], in.consumed-n
	return nil
}

// An output is zeros wherever it has not been written, so that a bitfield can be stored in it.
type output struct{ stream }

func (*output) IsMapped(addr, n uint64) (bool, error) {
	_, tooFar := end(addr, n)
	return tooFar == nil, nil
}

func (out *output) Read(addr uint64, p []byte) error {
	clear(p)
	copy(p, out.data[min(addr, uint64(len(out.data))):])
	return nil
}

func (out *output) Write(addr uint64, p []byte) error {
	limit, err := end(addr, uint64(len(p)))
	if err == nil && limit > uint64(cap(out.data)) {
		err = value.CheckBytes(limit)
	}
	if err == nil {
		out.data = append(out.data, make([]byte, max(int(limit)-len(out.data), 0))...)
		copy(out.data[addr:], p)
	}
	return err
}

func (out *output) flush(n uint64, counted bool) error {
	if !counted {
		n = uint64(len(out.data))
	} else if err := out.Write(n, nil); err != nil {
		return err
	}
	message := out.data[:n:n]
	for out.data = out.data[n:]; len(message) > 0; {
		sent, err := Write(out.fd, message)
		switch {
		case err != nil || !sent.IsInt(): // a callback need not count
			return err
		case sent.IsNegative() || sent.N == 0:
			return fmt.Errorf("cannot write to %s", Of(out.fd).Name)
		}
		message = message[min(sent.N, uint64(len(message))):]
	}
	return nil
}

var streamClass = &interp.Class{Name: "fdas", Methods: []*interp.Builtin{
	interp.Def("fdas.flush(n?: count)",
		"Ends a message, so that the next starts at address 0. An output space sends all up to the last byte written, and an input space drops all up to the last byte read; or else exactly n bytes.",
		`p = sockpair(); out = mkfdas(p[0])[1]; *(char*){out}1 = 'x'; out.flush(); read(p[1], 9) => "\000x"`,
		interp.OnHost(func(c *interp.Call, s interface{ flush(uint64, bool) error }) (value.Value, error) {
			return value.Nil, s.flush(c.Arg(0).N, c.Has(0))
		})),
}}

func streamSpace(mem target.Memory, name string) value.Value {
	s := value.NewSpace(mem, name)
	s.Class, s.Host = streamClass, mem
	return s.Value()
}

var streams = []*interp.Builtin{
	interp.Def("mkfdas(fd: file) -> list", "Returns the input and output address spaces of a connection. Reading the first waits for the bytes; the second grows as it is written. Both have flush.",
		`p = sockpair(); write(p[0], "AB"); *(char*){mkfdas(p[1])[0]}1 => 66`, onFile(func(c *interp.Call, _ *File) (value.Value, error) {
			s := stream{fd: c.Args[0]}
			return value.ListOf(streamSpace(&input{stream: s}, "input"), streamSpace(&output{s}, "output")), nil
		})).Extension(),
}
