package cqct

import (
	"errors"
	"io"

	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/open"
	"github.com/cqct/cqct/internal/target"
)

// Launch starts a program, and returns it as a target that is stopped at its entry point.
func (in *Interp) Launch(program string, args ...string) (Value, error) {
	return in.open("", func(s *debug.Session) (*control.Target, error) {
		return s.Launch(target.Command{Argv: append([]string{program}, args...)})
	})
}

// Attach stops a running process, and returns it as a target.
func (in *Interp) Attach(pid int) (Value, error) {
	return in.open("", func(s *debug.Session) (*control.Target, error) { return s.Attach(pid) })
}

// OpenCore returns a core or a kernel dump as a target. If exe is empty, the executable is looked for.
func (in *Interp) OpenCore(path, exe string) (Value, error) {
	return in.open(exe, func(s *debug.Session) (*control.Target, error) { return open.Core(path, s.Options) })
}

// Remote returns the target of the GDB stub at "host:port", at a socket's path, or behind "| command". The exe may be empty.
func (in *Interp) Remote(addr, exe string) (Value, error) {
	return in.open(exe, func(s *debug.Session) (*control.Target, error) { return s.Remote(addr, gdbremote.Options{}) })
}

func (in *Interp) open(exe string, how func(*debug.Session) (*control.Target, error)) (Value, error) {
	s := debug.SessionOf(in.m)
	s.Options.Exe = exe
	t, err := how(s)
	if s.Options.Exe = ""; err != nil {
		return Value{}, err
	}
	return Value{in, s.Value(t)}, nil
}

// AddressSpace returns an address space, for mkdom, that has size bytes of r at address base.
// Scripts can store to it if r is also an [io.WriterAt]. Nothing is cached.
func (in *Interp) AddressSpace(r io.ReaderAt, base uint64, size int64) Value {
	return Value{in, value.NewSpace(window{r, base, uint64(max(size, 0))}, "").Value()}
}

type window struct {
	r          io.ReaderAt
	base, size uint64
}

func (w window) access(op string, addr uint64, p []byte, do func([]byte, int64) (int, error)) error {
	offset, fault := addr-w.base, &target.Fault{Op: op, Addr: addr, Size: len(p)}
	if offset > w.size || uint64(len(p)) > w.size-offset {
		return fault
	}
	n, err := do(p, int64(offset))
	if n == len(p) {
		return nil
	}
	if err != nil {
		fault.Reason = err.Error()
	}
	return fault
}

func (w window) Read(addr uint64, p []byte) error { return w.access("read", addr, p, w.r.ReadAt) }

func (w window) Write(addr uint64, p []byte) error {
	writer, ok := w.r.(io.WriterAt)
	if !ok {
		return errors.New("the address space is read-only")
	}
	return w.access("write", addr, p, writer.WriteAt)
}

func (w window) Mappings() ([]target.Mapping, error) {
	_, writable := w.r.(io.WriterAt)
	return []target.Mapping{{Start: w.base, End: w.base + w.size, Read: true, Write: writable}}, nil
}
