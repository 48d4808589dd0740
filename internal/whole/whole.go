// Package whole reads and writes files whole, or not at all.
package whole

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/cqct/cqct/internal/bulk"
)

// MaxInput is the limit for a kind of file that has none of its own.
const MaxInput = 1 << 30

func tooLong(limit int64) error { return fmt.Errorf("it is over the limit of %d MiB", limit>>20) }

// Read returns all that r yields, unless that is more than limit bytes, or more than there is memory for.
func Read(r io.Reader, limit int64) ([]byte, error) {
	var data []byte
	for {
		if len(data) == cap(data) {
			size := min(max(2*int64(len(data)), 512), limit+1)
			if err := bulk.Check(uint64(size)); err != nil {
				return nil, err
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := r.Read(data[len(data):cap(data)])
		switch data = data[:len(data)+n]; {
		case int64(len(data)) > limit:
			return nil, tooLong(limit)
		case err == io.EOF:
			return data, nil
		case err != nil:
			return data, err
		}
	}
}

// Packed reports whether data starts as gzip's output does.
func Packed(data []byte) bool { return bytes.HasPrefix(data, []byte("\x1f\x8b\x08")) }

// Unpack is Read for what gzip has packed.
func Unpack(data []byte, limit int64) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return Read(r, limit)
}

// ReadFile is Read for a file, which is not read at all if its size is too great, and is unpacked if it is gzip's.
// An error is a *fs.PathError.
func ReadFile(path string, limit int64) ([]byte, error) {
	data, err := readRaw(path, limit)
	if err != nil || !Packed(data) {
		return data, err
	}
	if data, err = Unpack(data, limit); err != nil {
		return nil, &fs.PathError{Op: "unpack", Path: path, Err: err}
	}
	return data, nil
}

func readRaw(path string, limit int64) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > limit {
		return nil, &fs.PathError{Op: "read", Path: path, Err: tooLong(limit)}
	} else if err != nil || info.IsDir() || info.Mode().IsRegular() && bulk.Check(uint64(info.Size())) == nil {
		return os.ReadFile(path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := Read(f, limit)
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return data, nil
}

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
