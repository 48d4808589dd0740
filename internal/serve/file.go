package serve

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/rsp"
)

// file answers vFile, by which a client reads programs and libraries. It writes nothing.
func (s *Server) file(request string) string {
	const notFound, badFile, denied, maxOpen = "F-1,2", "F-1,9", "F-1,d", 1024
	operation, rest, _ := strings.Cut(request, ":")
	args := append(strings.Split(rest, ","), "", "")
	f := s.files[rsp.Hex(args[0])]
	switch operation {
	case "setfs":
		return "F0"
	case "open":
		f, err := os.OpenFile(unhex(args[0]), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return notFound
		case err != nil:
			return denied
		case rsp.Hex(args[1]) != 0 || len(s.files) >= maxOpen:
			_ = f.Close() // it was not used
			return denied
		}
		s.files[uint64(f.Fd())] = f
		return fmt.Sprintf("F%x", f.Fd())
	case "close":
		if delete(s.files, rsp.Hex(args[0])); f.Close() != nil {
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
		info, err := f.Stat()
		if err != nil {
			return badFile
		}
		const regular = 0o100000
		stat := make([]byte, 64) // the protocol's own struct stat
		binary.BigEndian.PutUint32(stat[8:], uint32(info.Mode().Perm())|regular)
		binary.BigEndian.PutUint64(stat[28:], uint64(info.Size()))
		return "F40;" + rsp.Escape(stat)
	case "readlink":
		to, err := os.Readlink(unhex(args[0]))
		if err != nil {
			return notFound
		}
		return fmt.Sprintf("F%x;%s", len(to), rsp.Escape([]byte(to)))
	}
	return ""
}
