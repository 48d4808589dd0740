package core

import (
	"bufio"
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A File is a dump of any kind, unpacked and mapped. It stays mapped for the life of the process.
type File struct {
	Path     string
	Data     []byte
	Modified time.Time
}

// Map opens a dump. One that is compressed, or comes through a pipe, is first copied to a temporary file.
func Map(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	closeFile := func(f *os.File) { _ = f.Close() } // what is mapped stays
	defer closeFile(f)
	info, err := f.Stat()
	if err != nil || info.IsDir() {
		return nil, cmp.Or(err, fmt.Errorf("%s is a directory, not a core file", path))
	}
	file, size, raw := &File{Path: path, Modified: info.ModTime()}, info.Size(), bufio.NewReader(f)
	r, err := unpacker(raw)
	if magic, _ := raw.Peek(len(flatMagic)); err == nil && (r != raw || string(magic) == flatMagic || info.Mode()&os.ModeNamedPipe != 0) {
		if f, size, err = spill(r); err == nil {
			defer closeFile(f)
		}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot unpack %s: %w", path, err)
	case size == 0:
		return nil, fmt.Errorf("%s is empty, not a core file; ulimit -c or a full disk can cause that", path)
	}
	if file.Data, err = unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE); err != nil {
		return nil, fmt.Errorf("cannot map %s: %w", path, err)
	}
	return file, nil
}

func unpacker(r *bufio.Reader) (io.Reader, error) {
	switch magic, _ := r.Peek(6); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(r)
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		return xz.NewReader(r)
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(1<<31))
	}
	return r, nil
}

// flatMagic starts the form in which makedumpfile and QEMU send a dump down a pipe: pieces, each after its offset and size.
const flatMagic = "makedumpfile"

// spill copies a stream to a sparse file with no name. If the stream is cut short, so is the file.
func spill(r io.Reader) (_ *os.File, size int64, _ error) {
	f, err := os.CreateTemp("", "cqct-core")
	if err != nil {
		return nil, 0, err
	}
	block, in := make([]byte, 1<<20), bufio.NewReader(r)
	head, _ := in.Peek(512)
	_, known := isDump(head)
	flat := bytes.HasPrefix(head, []byte(flatMagic))
	if err = os.Remove(f.Name()); flat {
		_, _ = in.Discard(target.PageSize) // its header; the next read fails if this does
	}
	for at, left := int64(0), int64(0); err == nil; {
		if !flat {
			left = int64(len(block))
		} else if left == 0 {
			var piece struct{ At, Size int64 }
			if err = binary.Read(in, binary.BigEndian, &piece); piece.At < 0 || piece.Size < 0 {
				err = io.EOF
			}
			at, left = piece.At, piece.Size
			continue
		}
		var n int
		if n, err = io.ReadFull(in, block[:min(left, int64(len(block)))]); !known {
			err = cmp.Or(err, io.EOF) // its start is enough to say what it is
		}
		if at < size { // a piece may replace an earlier one, even with zeros
			_, failed := f.WriteAt(block[:n], at)
			err = cmp.Or(failed, err)
		} else {
			err = cmp.Or(writeSparse(f, block[:n], at), err)
		}
		at, left = at+int64(n), left-int64(n)
		size = max(size, at)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = f.Truncate(size)
	}
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, size, nil
}

var zeroPage [target.PageSize]byte

// writeSparse writes all but the pages of zeros.
func writeSparse(f *os.File, data []byte, offset int64) error {
	for start, at := 0, 0; start < len(data); at += len(zeroPage) {
		at = min(at, len(data))
		if page := data[at:min(at+len(zeroPage), len(data))]; bytes.Equal(page, zeroPage[:len(page)]) {
			if _, err := f.WriteAt(data[start:at], offset+int64(start)); err != nil {
				return err
			}
			start = at + len(page)
		}
	}
	return nil
}

// isDump says what a file is, from its start, and whether that is something that this package or the kernel's reads.
func isDump(data []byte) (what string, known bool) {
	starts := func(magic string) bool { return bytes.HasPrefix(data, []byte(magic)) }
	switch head := data[:min(len(data), 512)]; {
	case starts(elf.ELFMAG):
		return "an ELF file", true
	case starts("KDUMP   "), starts(flatMagic):
		return "a kernel dump", true
	case starts("\x04\x22\x4d\x18"), starts("BZh"), starts("PK\x03\x04"):
		return "compressed with lz4, bzip2 or zip; unpack it first, as only zstd, xz and gzip are read", false
	case len(head) > 262 && string(head[257:262]) == "ustar":
		return "a tar archive; unpack it first", false
	case starts("MDMP"):
		return "a minidump", false
	case starts("\xcf\xfa\xed\xfe"):
		return "a Mach-O file", false
	case starts("ProblemType:"):
		return "an Apport report; apport-unpack takes the core out of it", false
	case !bytes.ContainsFunc(head, func(r rune) bool { return r < '\t' }):
		return "text", false
	}
	return "data of no known kind", false
}

// An ELF is the layout of an ELF core. Its section headers are not needed, and are the first thing to be lost.
type ELF struct {
	*File
	Arch     *arch.Arch
	Order    binary.ByteOrder
	Segments []elf.ProgHeader // those that are loaded
	Notes    []objfile.Note

	// Size is how long the file should be.
	Size uint64
}

// ELF reads the headers and the notes, or says what the file is if it is no ELF core.
func (f *File) ELF() (*ELF, error) {
	if what, _ := isDump(f.Data); !bytes.HasPrefix(f.Data, []byte(elf.ELFMAG)) {
		return nil, fmt.Errorf("%s is not a core file: it is %s", f.Path, what)
	}
	header, progs, err := objfile.Headers(f.Data)
	if err != nil {
		return nil, fmt.Errorf("%s %w", f.Path, err)
	}
	if header.Type != elf.ET_CORE {
		what := map[elf.Type]string{elf.ET_REL: "an object file", elf.ET_EXEC: "a program", elf.ET_DYN: "a program or a library"}[header.Type]
		return nil, fmt.Errorf("%s is not a core file: it is %s", f.Path, cmp.Or(what, "an ELF file of another kind"))
	}
	e := &ELF{File: f, Arch: arch.ForELF(&header), Order: header.ByteOrder}
	for _, p := range progs {
		if p.Filesz > 0 {
			e.Size = max(e.Size, p.Off+p.Filesz)
		}
		if p.Type == elf.PT_NOTE {
			e.Notes = append(e.Notes, objfile.ParseNotes(f.Part(p.Off, p.Filesz), e.Order)...)
		} else if p.Type == elf.PT_LOAD && p.Memsz > 0 {
			e.Segments = append(e.Segments, p)
		}
	}
	return e, nil
}

// Part returns as much of a range of the file as is there.
func (f *File) Part(offset, size uint64) []byte {
	rest := f.Data[min(offset, uint64(len(f.Data))):]
	return rest[:min(size, uint64(len(rest)))]
}

// Truncation returns the warning for a file that is too short, or "".
func (e *ELF) Truncation() string {
	if e.Size <= uint64(len(e.Data)) {
		return ""
	}
	return fmt.Sprintf("%s is truncated: it has %d of its %d bytes", e.Path, len(e.Data), e.Size)
}

// number reads an integer of the core's, or gives 0 past the end of data.
func (e *ELF) number(data []byte, offset, size int) uint64 {
	if offset < 0 || offset+size > len(data) {
		return 0
	}
	return ctype.Uint(data[offset:offset+size], e.Arch.ABI.Big)
}
