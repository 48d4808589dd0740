package serve

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/rsp"
)

// A servedFile is one that the client has open.
type servedFile struct {
	io.ReaderAt
	size  int64
	mode  fs.FileMode
	close func() error
}

func serveFile(f *os.File) (*servedFile, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &servedFile{f, info.Size(), info.Mode().Perm(), f.Close}, nil
}

func (s *Server) open(path string) (*servedFile, error) {
	if s.rerun != nil && s.process != nil {
		return s.rerun.open(path)
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return serveFile(f)
}

// file answers vFile, by which a client reads programs and libraries. It writes nothing.
func (s *Server) file(request string) string {
	const notFound, badFile, denied, maxOpen = "F-1,2", "F-1,9", "F-1,d", 1024
	operation, rest, _ := strings.Cut(request, ":")
	args := append(strings.Split(rest, ","), "", "")
	f := s.files[rsp.Hex(args[0])]
	if f == nil && slices.Contains([]string{"close", "pread", "fstat"}, operation) {
		return badFile
	}
	switch operation {
	case "setfs":
		return "F0"
	case "open":
		f, err := s.open(unhex(args[0]))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return notFound
		case err != nil:
			return denied
		case rsp.Hex(args[1]) != 0 || len(s.files) >= maxOpen:
			_ = f.close() // it was not used
			return denied
		}
		s.opened++
		s.files[s.opened] = f
		return fmt.Sprintf("F%x", s.opened)
	case "close":
		if delete(s.files, rsp.Hex(args[0])); f.close() != nil {
			return badFile
		}
		return "F0"
	case "pread":
		data := make([]byte, min(rsp.Hex(args[1]), 1<<16))
		n, err := f.ReadAt(data, int64(rsp.Hex(args[2])))
		if err != nil && !errors.Is(err, io.EOF) {
			return badFile
		}
		return fmt.Sprintf("F%x;%s", n, rsp.Escape(data[:n]))
	case "fstat":
		const regular = 0o100000
		stat := make([]byte, 64) // the protocol's own struct stat
		binary.BigEndian.PutUint32(stat[8:], uint32(f.mode)|regular)
		binary.BigEndian.PutUint64(stat[28:], uint64(f.size))
		return "F40;" + rsp.Escape(stat)
	case "readlink":
		to, err := os.Readlink(unhex(args[0]))
		if err != nil || s.rerun != nil {
			return notFound
		}
		return fmt.Sprintf("F%x;%s", len(to), rsp.Escape([]byte(to)))
	}
	return ""
}
