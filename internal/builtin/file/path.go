package file

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/whole"
)

// smallFile is the size up to which a private copy is read rather than mapped.
// A mapping is never undone, since any number of strings and spaces may share it.
const smallFile = 1 << 20

// contents returns the bytes of a file. If shared is set, changes to them reach it.
func contents(path string, shared bool) ([]byte, error) {
	mode, flags := os.O_RDONLY, unix.MAP_PRIVATE|unix.MAP_NORESERVE
	if shared {
		mode, flags = os.O_RDWR, unix.MAP_SHARED
	}
	f, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.Size() > smallFile || shared && info.Size() > 0:
		return unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, flags)
	case info.Mode()&fs.ModeDevice != 0: // it may never end
		return nil, nil
	}
	data, err := whole.Read(f, maxTransfer)
	return slices.Clip(data), err
}

func mapFile(c *interp.Call) (value.Value, error) {
	var data []byte
	var failure error
	path := c.String(0)
	if err := Aside(c.Interp, func() { data, failure = contents(path, false) }); err != nil || Failed(c.Interp, failure) {
		return value.Nil, err
	}
	s := value.Bytes(data)
	s.Str().ReadOnly = c.String(1) == "r"
	return s, nil
}

// fileSpace is mkfileas.
func fileSpace(c *interp.Call) (value.Value, error) {
	path, mode := c.String(0), cmp.Or(c.String(1), "r")
	if !slices.Contains([]string{"r", "w", "rw", "r+"}, mode) {
		return value.Nil, fmt.Errorf(`invalid mode %q: use "r" or "rw"`, mode)
	}
	var data []byte
	var failure, readOnly error
	if err := Aside(c.Interp, func() { data, failure = contents(path, mode != "r") }); err != nil {
		return value.Nil, err
	}
	if Failed(c.Interp, failure) {
		return value.Nil, fmt.Errorf("cannot map %s: %s", path, Reason(failure))
	}
	if mode == "r" {
		readOnly = fmt.Errorf("%s is mapped read-only", path)
	}
	space := value.NewFlatSpace(0, data, readOnly)
	space.Name = path
	return space.Value(), nil
}

func access(c *interp.Call) (value.Value, error) {
	for i, v := range c.Args {
		if v.Kind() != value.KString {
			return value.Nil, fmt.Errorf("access: argument %d must be a string", i)
		}
	}
	var mode uint32
	for _, letter := range c.String(1) {
		bit, ok := map[rune]uint32{'r': unix.R_OK, 'w': unix.W_OK, 'x': unix.X_OK, 'f': unix.F_OK}[letter]
		if !ok {
			return value.Nil, errors.New("access: invalid mode character")
		}
		mode |= bit
	}
	return c.Bool(!Failed(c.Interp, unix.Access(c.String(0), mode))), nil
}

// statTable returns what a call of the stat family finds, or nil.
func statTable[T any](c *interp.Call, stat func(T, *unix.Stat_t) error, of T) (value.Value, error) {
	var info unix.Stat_t
	if Failed(c.Interp, stat(of, &info)) {
		return value.Nil, nil
	}
	t := value.NewTable()
	t.Set(c.Cid("size"), c.Long(info.Size))
	return t.Value(), nil
}

func dirList(c *interp.Call) (value.Value, error) {
	entries, err := os.ReadDir(c.String(0))
	if Failed(c.Interp, err) {
		return value.Nil, nil
	}
	names := []string{".", ".."}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return value.Map(names, value.String), nil
}

// Explain returns a failure as "NAME: REASON", NAME being the built-in's, and records it for errno().
func Explain(c *interp.Call, err error) error {
	if !Failed(c.Interp, err) {
		return nil
	}
	return fmt.Errorf("%s: %s", c.Name(), Reason(err))
}

var paths = []*interp.Builtin{
	interp.Def("mapfile(path: text, mode?: text) -> string",
		`Returns a whole file as a string, cheaply however large it is, or nil. Changes stay private; mode "r" forbids them.`,
		`write(open("new", "w"), "abc"); mapfile("new") => "abc"`, mapFile).Counted().Effects(),
	interp.Def("mkfileas(path: text, mode?: text) -> addressspace", `Returns a file as an address space. It is read-only, unless mode is "rw": then stores change the file.`,
		`write(open("new", "w"), "abc"); *(char*){mkfileas("new", "rw")}1 = 'X'; mapfile("new") => "aXc"`, fileSpace).Extension().Effects(),
	interp.Def("access(path, mode) -> bool", "Reports whether a file permits all of mode: r, w, x, or f for mere existence.", `access(".", "rx") => 1`, access).Counted(),
	interp.Def("stat(path: text) -> table", "Returns a table with the size of a file, or nil.", `write(open("new", "w"), "abc"); stat("new").size => 3`,
		func(c *interp.Call) (value.Value, error) { return statTable(c, unix.Stat, c.String(0)) }).Effects(),
	interp.Def("lstat(path: text) -> table", "Is stat, but does not follow a final symbolic link.", `lstat("none") => <nil>`,
		func(c *interp.Call) (value.Value, error) { return statTable(c, unix.Lstat, c.String(0)) }).Effects(),
	interp.Def("fstat(fd: file) -> table", "Is stat, for an open file.", `fstat(open("new", "w")).size => 0`, onFile(func(c *interp.Call, _ *File) (value.Value, error) {
		fd, err := Descriptor(c.Args[0])
		if err != nil {
			return value.Nil, err
		}
		return statTable(c, unix.Fstat, fd)
	})).Effects(),
	interp.Def("unlink(path: text) -> long", "Removes a file. It returns 0, or -1 and sets errno().", `unlink("none") => -1`,
		func(c *interp.Call) (value.Value, error) {
			return c.Long(int64(Status(c.Interp, unix.Unlink(c.String(0))).N)), nil
		}).Effects(),
	interp.Def("mkdir(path: text) -> int", "Makes a directory. It returns 0, or -1 and sets errno().", `mkdir("new") => 0`,
		func(c *interp.Call) (value.Value, error) {
			return Status(c.Interp, unix.Mkdir(c.String(0), 0o777)), nil
		}).Effects(),
	interp.Def("rmdir(path: text) -> int", "Removes an empty directory. It returns 0, or -1 and sets errno().", `mkdir("new"); rmdir("new") => 0`,
		func(c *interp.Call) (value.Value, error) { return Status(c.Interp, unix.Rmdir(c.String(0))), nil }).Effects(),
	interp.Def("dirlist(path: text) -> list", "Returns the names in a directory, . and .. included, or nil.", `dirlist(".") => [ ".", ".." ]`, dirList).Counted(),
	interp.Def("readlink(path: text) -> string", "Returns the target of a symbolic link.", `applyk(readlink, list, list, ["."]) => [ "readlink: Invalid argument" ]`,
		func(c *interp.Call) (value.Value, error) {
			target, err := os.Readlink(c.String(0))
			return value.String(target), Explain(c, err)
		}),
	interp.Def("readsymlink(path: text) -> string", "Is readlink, but returns nil on failure.", `readsymlink(".") => <nil>`, func(c *interp.Call) (value.Value, error) {
		target, err := os.Readlink(c.String(0))
		Failed(c.Interp, err)
		return value.StringOrNil(target), nil
	}),
	interp.Def("cwd() -> string", "Returns the current directory.", "cwd()[0] == '/' => 1", func(c *interp.Call) (value.Value, error) {
		dir, err := unix.Getwd()
		return value.String(dir), Explain(c, err)
	}),
	interp.Def("chdir(path: text)", "Changes the current directory.", `chdir("/"); cwd() => "/"`,
		func(c *interp.Call) (value.Value, error) { return value.Nil, Explain(c, os.Chdir(c.String(0))) }),
}
