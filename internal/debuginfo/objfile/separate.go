package objfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// A Finder looks for the files that hold debug info apart from the program.
type Finder struct {
	// Dirs are searched before the system's own directory.
	Dirs []string
	// Sysroot is where the target's root directory is.
	Sysroot string
	// Warn, if set, hears of downloads and of debug files that are missing.
	Warn func(text string)

	// Carried, if set, returns the files of a name that have come with the target. They are tried first.
	Carried func(name string) []*File
	// Found, if set, hears of each file that is found.
	Found func(*File)

	silent     []string // debuginfod servers that have failed
	incomplete []*File  // programs of whose missing .dwo files the user has heard
}

func (s *Finder) warn(text string) {
	if s.Warn != nil {
		s.Warn(text)
	}
}

const systemDir = "/usr/lib/debug"

// A NotFound error lists where a file was looked for, and what was wrong with each.
type NotFound struct {
	What    string
	Tried   []string
	Refused bool // a file was there, and it was the wrong one
}

func (e *NotFound) Error() string {
	if len(e.Tried) == 0 {
		return "cannot find " + e.What
	}
	return "cannot find " + e.What + "; tried " + strings.Join(e.Tried, ", ")
}

func (s *Finder) dirs() []string {
	return append(slices.Clone(s.Dirs), filepath.Join(s.Sysroot, systemDir))
}

func (s *Finder) byID(id []byte) (paths []string) {
	if len(id) < 2 {
		return nil
	}
	for _, dir := range s.dirs() {
		paths = append(paths, fmt.Sprintf("%s/.build-id/%x/%x.debug", dir, id[:1], id[1:]))
	}
	return paths
}

// openChecked opens a file if it passes the check, which returns what is wrong with it.
func openChecked(path string, check func(*File) string) (*File, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	if wrong := check(f); wrong != "" {
		return nil, errors.New(wrong)
	}
	return f, nil
}

// first opens the first of the paths that passes the check. Failing that, it asks debuginfod for a build ID, if there is one.
func (s *Finder) first(owner *File, what string, paths []string, id []byte, check func(*File) string) (*File, error) {
	if f := s.carried(paths, check); f != nil {
		return f, nil
	}
	f, err := s.search(owner, what, paths, id, check)
	if err == nil && s.Found != nil {
		s.Found(f)
	}
	return f, err
}

func (s *Finder) carried(paths []string, check func(*File) string) *File {
	if s.Carried == nil {
		return nil
	}
	for _, path := range append(slices.Clone(paths), "debuginfo") { // as debuginfod's cache names them all
		for _, f := range s.Carried(filepath.Base(path)) {
			if check(f) == "" {
				return f
			}
		}
	}
	return nil
}

func (s *Finder) search(owner *File, what string, paths []string, id []byte, check func(*File) string) (*File, error) {
	paths = owner.rooted(paths...)
	missing := &NotFound{What: what}
	for i, path := range paths {
		if slices.Contains(paths[:i], path) {
			continue
		}
		f, err := openChecked(path, check)
		if err == nil {
			f.Root = owner.Root
			return f, nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			path, missing.Refused = path+" ("+err.Error()+")", true
		}
		missing.Tried = append(missing.Tried, path)
	}
	return s.served(id, missing, check)
}

// DebugFile returns the file that has f's debug info, which may be f.
func (s *Finder) DebugFile(f *File) (*File, error) {
	if f.Has(".debug_info") {
		return f, nil
	}
	id := f.BuildID()
	paths := s.byID(id)
	link, _ := f.Contents(".gnu_debuglink")
	if name := CString(link, 0); name != "" {
		dir, _ := filepath.Abs(filepath.Dir(f.Path))
		paths = append(paths, filepath.Join(dir, name), filepath.Join(dir, ".debug", name))
		for _, root := range s.dirs() {
			paths = append(paths, filepath.Join(root, dir, name), filepath.Join(root, name))
		}
	}
	return s.first(f, "debug info for "+f.Path, paths, id, func(d *File) string {
		switch {
		case id != nil && !bytes.Equal(d.BuildID(), id):
			return "its build ID differs"
		case id == nil && (len(link) < 4 || crc32.ChecksumIEEE(d.Data) != f.ByteOrder.Uint32(link[len(link)-4:])):
			return "its checksum differs"
		case !d.Has(".debug_info"):
			return "it has no debug info"
		}
		return ""
	})
}

// altLink returns the name and the identity of the file that dwz made. In the form of DWARF 5 that file has its own identity here too.
func (f *File) altLink() (name string, id []byte) {
	link, _ := f.Contents(".gnu_debugaltlink")
	if path, id, ok := bytes.Cut(link, []byte{0}); ok {
		return string(path), id
	}
	link, _ = f.Contents(".debug_sup")
	path, rest, _ := bytes.Cut(link[min(3, len(link)):], []byte{0})
	_, n := binary.Uvarint(rest)
	return string(path), rest[max(n, 0):]
}

// AltFile returns the file into which dwz moved what debug file f shares with others, or nil if there is none.
func (s *Finder) AltFile(f *File) (*File, error) {
	name, id := f.altLink()
	if name == "" {
		return nil, nil
	}
	paths := []string{filepath.Join(s.Sysroot, name)}
	if !filepath.IsAbs(name) {
		resolved, _ := filepath.EvalSymlinks(f.Path)
		paths[0] = filepath.Join(filepath.Dir(resolved), name)
	}
	return s.first(f, "the shared debug info of "+f.Path, append(paths, s.byID(id)...), id, func(alt *File) string {
		if _, own := alt.altLink(); !bytes.Equal(alt.BuildID(), id) && !bytes.Equal(own, id) {
			return "its build ID differs"
		}
		return ""
	})
}

// PackFile returns the .dwp file of a program that was built with -gsplit-dwarf. Any error is a *NotFound.
func (s *Finder) PackFile(program, debug *File) (*File, error) {
	paths := []string{program.Path + ".dwp"}
	if resolved, err := filepath.EvalSymlinks(program.Path); err == nil {
		paths = append(paths, resolved+".dwp")
	}
	if debug != program {
		paths = append(paths, debug.Path+".dwp")
	}
	for _, dir := range s.Dirs {
		paths = append(paths, filepath.Join(dir, filepath.Base(paths[0])))
	}
	return s.first(program, "the .dwp file of "+program.Path, paths, nil, func(f *File) string {
		if !f.Has(".debug_cu_index") {
			return "it has no index"
		}
		return ""
	})
}

// SplitFile returns a .dwo file of a program, which the compiler wrote under a name while it ran in dir.
// The check returns what is wrong with a candidate. An error lists the places already tried before its own.
func (s *Finder) SplitFile(program *File, dir, name string, tried []string, check func(*File) string) (*File, error) {
	written := name
	if !filepath.IsAbs(name) {
		written = filepath.Join(dir, name)
	}
	paths := []string{filepath.Join(s.Sysroot, written), written}
	for _, root := range append([]string{filepath.Dir(program.Path)}, s.Dirs...) {
		paths = append(paths, filepath.Join(root, name), filepath.Join(root, filepath.Base(name)))
	}
	f, err := s.first(program, name+", the split debug info of "+program.Path, paths, nil, check)
	if missing, ok := errors.AsType[*NotFound](err); ok {
		if missing.Tried = slices.Concat(tried, missing.Tried); !slices.Contains(s.incomplete, program) {
			s.incomplete = append(s.incomplete, program)
			s.warn(missing.Error())
		}
	}
	return f, err
}
