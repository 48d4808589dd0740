package file

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
)

// lastError is what errno() reports.
type lastError struct{ number syscall.Errno }

// Failed reports whether err is a failure, and if so records it for errno().
func Failed(m *interp.Interp, err error) bool {
	if err == nil {
		return false
	}
	number, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		number = unix.EINVAL
	}
	interp.State[lastError](m).number = number
	return true
}

// Reason returns the text of a failure as C's strerror spells it.
func Reason(err error) string {
	if number, ok := errors.AsType[syscall.Errno](err); ok {
		return strings.ToUpper(number.Error()[:1]) + number.Error()[1:]
	}
	return err.Error()
}

// Status returns 0, or else -1 with errno() set.
func Status(m *interp.Interp, err error) value.Value {
	if Failed(m, err) {
		return m.Int(-1)
	}
	return m.Int(0)
}

// A descriptor waits in poll and never in read or write, so that an interrupt can end the wait.
type descriptor struct {
	m       *interp.Interp
	fd      int
	regular bool // never blocks
	room    int  // what one write may carry without blocking, once poll has agreed
}

const (
	pipeBuffer  = 512 // POSIX's least PIPE_BUF
	maxTransfer = 1 << 30
)

// System returns a file that owns a descriptor.
func System(m *interp.Interp, fd int, name string) *File {
	var info unix.Stat_t
	d := &descriptor{m, fd, unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT == unix.S_IFREG, pipeBuffer}
	if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); d.regular || flags&unix.O_NONBLOCK != 0 {
		d.room = maxTransfer
	}
	return &File{Name: name, FD: fd, Read: d.read, Write: d.write, Close: func() error {
		Failed(m, unix.Close(fd))
		return nil
	}}
}

// Adopt returns a file value for a descriptor that no other process shares. It closes c.
func Adopt(m *interp.Interp, c interface {
	syscall.Conn
	io.Closer
}, name string) (value.Value, error) {
	defer func() { _ = c.Close() }()
	raw, err := c.SyscallConn()
	if err != nil {
		return value.Nil, err
	}
	var fd int
	var dupErr error
	if err := cmp.Or(raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 3) }), dupErr); err != nil {
		return value.Nil, err
	}
	err = unix.SetNonblock(fd, true)
	return System(m, fd, name).Value(), err
}

// hangUp lets the reader of w see its end. The null device takes over the
// descriptor, so that no file opened later is mistaken for it.
func hangUp(w io.Writer) error {
	f, ok := w.(*os.File)
	if !ok {
		return nil
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Dup2(int(null.Fd()), int(f.Fd())), null.Close())
}

func (d *descriptor) await(events int16) error {
	if err := d.m.Out.Flush(); err != nil || d.regular {
		return err
	}
	return Wait(d.m, []unix.PollFd{{Fd: int32(d.fd), Events: events}}, -1)
}

func again(err error) bool { return errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) }

func (d *descriptor) read(n uint64) (value.Value, error) {
	if n == 0 {
		return value.Nil, nil
	}
	limit := int64(1 << 16)
	if info := new(unix.Stat_t); d.regular && n > uint64(limit) && unix.Fstat(d.fd, info) == nil {
		limit = min(max(limit, info.Size), maxTransfer)
	}
	for data := make([]byte, min(n, uint64(limit))); ; {
		if err := d.await(unix.POLLIN); err != nil {
			return value.Nil, err
		}
		switch got, err := unix.Read(d.fd, data); {
		case again(err):
		case Failed(d.m, err):
			return value.Nil, suggest.Text(errors.New("read error"), Reason(err))
		case got == 0:
			return value.Nil, nil
		case got < len(data)/2:
			return value.String(data[:got]), nil
		default:
			return value.Bytes(data[:got:got]), nil
		}
	}
}

func (d *descriptor) write(s []byte) (value.Value, error) {
	for rest := s; len(rest) > 0; {
		if err := d.await(unix.POLLOUT); err != nil {
			return value.Nil, err
		}
		switch n, err := unix.Write(d.fd, rest[:min(len(rest), d.room)]); {
		case again(err):
		case Failed(d.m, err):
			return d.m.Long(-1), nil
		default:
			rest = rest[n:]
		}
	}
	return d.m.Long(int64(len(s))), nil
}

// openFlags translates the letters of a mode.
func openFlags(mode string) (int, error) {
	if mode == "" || strings.Trim(mode, "rwa+b") != "" {
		return 0, fmt.Errorf("invalid mode %q: use the letters r, w, a and +", mode)
	}
	flags := unix.O_CLOEXEC
	switch {
	case strings.Contains(mode, "a"):
		flags |= unix.O_CREAT | unix.O_APPEND
	case strings.Contains(mode, "w"):
		flags |= unix.O_CREAT | unix.O_TRUNC
	}
	switch writes := flags&unix.O_CREAT != 0; {
	case strings.Contains(mode, "+") || writes && strings.Contains(mode, "r"):
		flags |= unix.O_RDWR
	case writes:
		flags |= unix.O_WRONLY
	}
	return flags, nil
}

func open(c *interp.Call) (value.Value, error) {
	flags, err := openFlags(c.String(1))
	if err != nil {
		return value.Nil, err
	}
	path, perm := c.String(0), uint32(0o777)
	if c.Has(2) {
		perm = uint32(c.Args[2].N)
	}
	var fd int
	var failure error
	attempt := func() { fd, failure = unix.Open(path, flags, perm) }
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		attempt()
	} else if err := Aside(c.Interp, attempt); err != nil { // a FIFO waits for its other end
		return value.Nil, err
	}
	if Failed(c.Interp, failure) {
		return value.Nil, nil
	}
	return System(c.Interp, fd, path).Value(), nil
}

// Descriptor returns the number of an open system file.
func Descriptor(v value.Value) (int, error) {
	switch f := Of(v); {
	case f == nil || f.FD < 0:
		return 0, errors.New("file descriptor is not a system file descriptor")
	case f.Closed:
		return 0, errors.New("file descriptor is closed")
	default:
		return f.FD, nil
	}
}

// selectFiles is select.
func selectFiles(c *interp.Call) (value.Value, error) {
	timeout := time.Duration(-1)
	if c.Has(3) {
		t := c.Args[3].List().Items
		if len(t) != 2 || slices.ContainsFunc(t, func(v value.Value) bool { return !v.IsInt() || v.IsNegative() }) {
			return value.Nil, c.Wrong(3, "list of seconds and microseconds")
		}
		timeout = time.Duration(min(t[0].N, 1<<32))*time.Second + time.Duration(min(t[1].N, 1<<50))*time.Microsecond
	}
	var polls []unix.PollFd
	var lists [3][]value.Value
	for i, events := range []int16{unix.POLLIN, unix.POLLOUT, unix.POLLPRI} {
		lists[i] = slices.Clone(c.Args[i].List().Items)
		for _, v := range lists[i] {
			fd, err := Descriptor(v)
			if err != nil {
				return value.Nil, fmt.Errorf("select: %w", err)
			}
			polls = append(polls, unix.PollFd{Fd: int32(fd), Events: events})
		}
	}
	if err := Wait(c.Interp, polls, timeout); err != nil {
		return value.Nil, err
	}
	return value.Map(lists[:], func(list []value.Value) value.Value {
		var ready []value.Value
		for _, v := range list {
			// A hang-up makes a file readable and writable, but is no exceptional condition.
			if p := polls[0]; p.Revents&p.Events != 0 || p.Revents != 0 && p.Events != unix.POLLPRI {
				ready = append(ready, v)
			}
			polls = polls[1:]
		}
		return value.NewList(ready).Value()
	}), nil
}

var descriptors = []*interp.Builtin{
	interp.Def("open(path: text, mode: text, perm?: int) -> file",
		"Opens a file, or returns nil and sets errno(). Mode letters combine: r reads, w creates or truncates, a appends, + gives both directions.",
		`write(open("new", "w"), "abc"); read(open("new", "r"), 9) => "abc"`, open).Counted().Effects(),
	interp.Def("issysfd(fd: file) -> bool", "Reports whether a file is a system descriptor, not callbacks.", "issysfd(stdout) => 1",
		onFile(func(c *interp.Call, f *File) (value.Value, error) { return c.Bool(f.FD >= 0), nil })),
	interp.Def("sysfdno(fd: file) -> int", "Returns the number of a system descriptor.", "sysfdno(stderr) => 2",
		onFile(func(c *interp.Call, _ *File) (value.Value, error) {
			fd, err := Descriptor(c.Args[0])
			return c.Int(fd), err
		})),
	interp.Def("fdopen(n: count, mode: text) -> file", "Returns a file for descriptor n.", `fdname(fdopen(0, "r")) => "fd0"`, func(c *interp.Call) (value.Value, error) {
		_, err := openFlags(c.String(1))
		return System(c.Interp, int(c.Args[0].N), fmt.Sprint("fd", c.Args[0].N)).Value(), err
	}).Counted(),
	interp.Def("mksysfd(n: count, flags: int, name?: text) -> file", "Returns a file for descriptor n. The flags, ions`Fread and ions`Fwrite, are not enforced.",
		"sysfdno(mksysfd(0, ions`Fread)) => 0", func(c *interp.Call) (value.Value, error) {
			return System(c.Interp, int(c.Args[0].N), cmp.Or(c.String(2), unnamed)).Value(), nil
		}).Counted(),
	interp.Def("select(rs: list, ws: list, xs: list, timeout?: list) -> list",
		"Waits, for ever or for [seconds, microseconds], until a file of rs can be read, one of ws written, or one of xs has urgent data. It returns the three lists of those that are ready.",
		"p = sockpair(); map(length, select(p, p, [], [0, 0])) => [ 0, 2, 0 ]", selectFiles).Effects(),
	interp.Def("errno() -> list", "Returns the number and the message of the last failure of a system call, or [0, nil].",
		`open("none", "r"); errno() => [ 2, "No such file or directory" ]`, func(c *interp.Call) (value.Value, error) {
			if number := interp.State[lastError](c.Interp).number; number != 0 {
				return value.ListOf(c.Int(int(number)), value.String(Reason(number))), nil
			}
			return value.ListOf(c.Int(0), value.Nil), nil
		}),
	interp.Def("seterrno(n: int)", "Sets what errno() reports.", "seterrno(0); errno() => [ 0, <nil> ]", func(c *interp.Call) (value.Value, error) {
		interp.State[lastError](c.Interp).number = syscall.Errno(c.Args[0].N)
		return value.Nil, nil
	}),
}
