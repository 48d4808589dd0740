package objfile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/bulk"
	"github.com/cqct/cqct/internal/ctype"
)

// MaxSection bounds the size of a section once it is inflated.
const MaxSection = 1 << 34

// A Stream is a section that is inflated only as far as it has been needed.
type Stream struct {
	// Data has its full length from the start, but only what Fill has reached is good.
	Data []byte

	what   string
	filled int
	rest   io.Reader
	err    error
}

// Fill makes the first n bytes good, or as many as there are.
func (s *Stream) Fill(n int) error {
	if n = min(n, len(s.Data)); n > s.filled && s.err == nil {
		_, err := io.ReadFull(s.rest, s.Data[s.filled:n])
		if err == nil && n == len(s.Data) {
			err = ReadEnd(s.rest)
		}
		if err != nil {
			s.err = fmt.Errorf("cannot inflate %s: %w", s.what, err)
		}
		s.filled = n
	}
	return s.err
}

// ReadEnd fails unless an inflater has no more to give. Only then does it compare its checksum.
func ReadEnd(r io.Reader) error {
	if _, err := io.ReadFull(r, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errors.New("it is longer than it claims"))
	}
	return nil
}

// All returns the whole section, or nil if it is damaged.
func (s *Stream) All() ([]byte, error) {
	if err := s.Fill(len(s.Data)); err != nil {
		return nil, err
	}
	return s.Data, nil
}

// Stream returns a section, which is empty if there is none.
func (f *File) Stream(name string) *Stream {
	if f.sections[name] == nil {
		f.sections[name] = f.stream(f.find(name))
	}
	return f.sections[name]
}

// Contents returns a section, inflated if need be, or nil if there is none.
func (f *File) Contents(name string) ([]byte, error) { return f.Stream(name).All() }

// Parts is Contents for a file that was never linked, and may have several sections of one name.
func (f *File) Parts(name string) (parts [][]byte, err error) {
	first := f.find(name)
	for _, s := range f.Sections {
		if first != nil && s.Name == first.Name {
			data, err := f.stream(s).All()
			if err != nil {
				return nil, err
			}
			parts = append(parts, data)
		}
	}
	return parts, nil
}

// stream uses klauspost/compress, which takes half the time of debug/elf's own way.
func (f *File) stream(s *elf.Section) *Stream {
	if s == nil {
		return &Stream{}
	}
	data, method, size := f.Slice(s.Offset, s.FileSize), elf.COMPRESS_ZLIB, s.Size
	switch header := 12 * int(f.Class); {
	case data == nil:
		return &Stream{err: fmt.Errorf("%s is truncated: section %s lies past its end", f.Path, s.Name)}
	case s.Flags&elf.SHF_COMPRESSED != 0 && len(data) >= header:
		method, data = elf.CompressionType(f.ByteOrder.Uint32(data)), data[header:]
	case strings.HasPrefix(s.Name, ".zdebug_") && len(data) >= 12 && bytes.HasPrefix(data, []byte("ZLIB")):
		size, data = ctype.Uint(data[4:12], true), data[12:]
	default:
		return &Stream{Data: data, filled: len(data)}
	}
	out := &Stream{what: fmt.Sprintf("section %s of %s", s.Name, f.Path)}
	var err error
	switch {
	case size > MaxSection || size>>16 > uint64(len(data)):
		err = fmt.Errorf("it claims %d bytes", size)
	case method == elf.COMPRESS_ZSTD:
		out.rest, err = zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
	default:
		out.rest, err = zlib.NewReader(bytes.NewReader(data))
	}
	if err == nil {
		out.Data, err = reserve(size)
	}
	if err != nil {
		return &Stream{err: fmt.Errorf("cannot inflate %s: %w", out.what, err)}
	}
	return out
}

// reserve returns zeros. A large size may be a damaged one, so it takes no memory until it is filled, and a refusal is not fatal as the heap's is.
func reserve(size uint64) ([]byte, error) {
	if size < 64<<20 {
		return bulk.Make[byte](int(size)), nil
	}
	return unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
}
