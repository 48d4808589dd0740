package saved

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A storedFile is a File with its contents.
type storedFile struct {
	File
	size    int64
	extents []extent
}

const maxFileSize = 1 << 36

func (r *Run) readFile(d *decoder) *storedFile {
	f := &storedFile{File: File{Path: d.text(), LoadedAs: d.text(), Program: d.upTo(anyID), Low: d.word(), High: d.word()}}
	d.flags(&f.Executable)
	f.size = int64(d.upTo(maxFileSize))
	f.extents = d.extents(pagesIn(uint64(f.size)), r.pages.count)
	return f
}

// A fileCache has the files that have been unpacked, by their contents. They have no names, so a run's paths lead nowhere on this machine.
type fileCache map[string]*os.File

func (c fileCache) close() (err error) {
	for _, f := range c {
		err = errors.Join(err, f.Close())
	}
	clear(c)
	return err
}

// open returns a file with the contents, which is to be read only by offset.
func (r *Run) open(f *storedFile) (*os.File, error) {
	var key encoder
	key.words(uint64(f.size))
	key.extents(f.extents)
	unpacked := r.files[string(key.data)]
	if unpacked == nil {
		var err error
		if unpacked, err = r.unpackFile(f); err != nil {
			return nil, err
		}
		if r.files == nil {
			r.files = fileCache{}
		}
		r.files[string(key.data)] = unpacked
	}
	fd, err := unix.FcntlInt(unpacked.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "saved:"+f.Path), nil
}

func (r *Run) unpackFile(f *storedFile) (*os.File, error) {
	file, err := namelessFile()
	if err != nil {
		return nil, err
	}
	err = r.pages.each(f.extents, func(offset uint64, data []byte) error {
		_, err := file.WriteAt(data, int64(offset))
		return err
	})
	if err == nil {
		err = file.Truncate(f.size)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// OpenModule is the Open of a target.Process, for the program that the process had after so many execs.
func (p *Process) OpenModule(program int, path string, addr uint64) (*os.File, string, error) {
	var best *storedFile
	bestFit := 0
	for _, f := range p.modules {
		fit := 0
		if path == "" && f.Executable || path != "" && (path == f.Path || path == f.LoadedAs) {
			fit += 2
		}
		if path != "" && addr >= f.Low && addr < f.High {
			fit++
		}
		if f.Program == program && fit > bestFit {
			best, bestFit = f, fit
		}
	}
	if best == nil {
		return nil, path, fmt.Errorf("%s does not have that file: %w", p.Run.Path, os.ErrNotExist)
	}
	f, err := p.Run.open(best)
	return f, best.Path, err
}

// Name returns that of the last program that the process ran.
func (p *Process) Name() (name string) {
	for _, f := range p.modules {
		if f.Executable {
			name = filepath.Base(f.Path)
		}
	}
	return name
}

// DebugFiles returns a way to open each file of debug info that has a name, in whatever directory.
func (r *Run) DebugFiles(name string) (opens []func() (*os.File, string, error)) {
	for _, f := range r.debug {
		if filepath.Base(f.Path) != name {
			continue
		}
		opens = append(opens, func() (*os.File, string, error) {
			file, err := r.open(f)
			return file, f.Path, err
		})
	}
	return opens
}
