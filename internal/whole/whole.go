// Package whole writes a file whole, or leaves it empty.
package whole

import (
	"errors"
	"os"
)

// Write writes data and closes f, which is emptied if either fails.
func Write(f *os.File, data []byte) error {
	_, err := f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Truncate(f.Name(), 0) // it may be a device or a pipe
	}
	return err
}

// WriteFile is Write for a file that is yet to be made.
func WriteFile(path string, data []byte) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return Write(f, data)
}
