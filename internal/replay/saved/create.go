package saved

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// An Output is a file for a run, which only its owner can read: it will have the program's memory and input.
// It takes its name, and the place of any file that had that, only when it is kept.
type Output struct {
	*os.File
	path   string
	placed bool
}

// Create starts one. A device or a pipe is written to as it is.
func Create(path string) (*Output, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		return &Output{File: f, path: path, placed: true}, err
	}
	if err == nil && info.Mode()&0o100 != 0 && info.Size() > 0 && !Exists(path) {
		return nil, fmt.Errorf("%s is a program: name another file for the saved run", path)
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.part")
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return &Output{File: f, path: path}, nil
}

// Write names the file in its error as the user knows it.
func (o *Output) Write(p []byte) (int, error) {
	n, err := o.File.Write(p)
	if err != nil {
		err = fmt.Errorf("cannot write %s: %w", o.path, errors.Unwrap(err))
	}
	return n, err
}

// Keep gives the file its name. It may still be written to.
func (o *Output) Keep() error {
	if o.placed {
		return nil
	}
	err := os.Rename(o.Name(), o.path)
	o.placed = err == nil
	return err
}

// Close removes the file unless it has been kept.
func (o *Output) Close() error {
	err := o.File.Close()
	if o.placed {
		return err
	}
	return os.Remove(o.Name())
}
