package objfile

import (
	"bytes"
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
}

const systemDir = "/usr/lib/debug"

// A NotFound error lists where a file was looked for, and what was wrong with each.
type NotFound struct {
	What  string
	Tried []string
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

// first opens the first of the paths that passes the check, which returns what is wrong with a file.
func first(what string, paths []string, check func(*File) string) (*File, error) {
	missing := &NotFound{What: what}
	for _, path := range paths {
		f, err := Open(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			path += " (" + err.Error() + ")"
		case check(f) == "":
			return f, nil
		default:
			path += " (" + check(f) + ")"
		}
		missing.Tried = append(missing.Tried, path)
	}
	return nil, missing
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
	return first("debug info for "+f.Path, paths, func(d *File) string {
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

// AltFile returns the file into which dwz moved what debug file f shares with others, or nil if there is none.
func (s *Finder) AltFile(f *File) (*File, error) {
	link, err := f.Contents(".gnu_debugaltlink")
	name, id, ok := bytes.Cut(link, []byte{0})
	if !ok {
		return nil, err
	}
	paths := []string{filepath.Join(s.Sysroot, string(name))}
	if !filepath.IsAbs(string(name)) {
		resolved, _ := filepath.EvalSymlinks(f.Path)
		paths[0] = filepath.Join(filepath.Dir(resolved), string(name))
	}
	return first("the shared debug info of "+f.Path, append(paths, s.byID(id)...), func(alt *File) string {
		if !bytes.Equal(alt.BuildID(), id) {
			return "its build ID differs"
		}
		return ""
	})
}
