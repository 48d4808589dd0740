package saved

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/target"
)

// A Run is an open file. Every checksum is verified as it is opened, and events and memory are unpacked when they are needed.
type Run struct {
	Path string

	// Cut says that the file ends before the recording did.
	Cut bool
	// Length is how long the recording took, as far as it is there.
	Length time.Duration
	// Lacks is the features that the recording's processor had, and this one has not.
	Lacks []string

	// Processes has the first process first.
	Processes []*Process

	// Restorer makes the processes of its checkpoints.
	Restorer target.Restorer

	parts, checkpoints uint64 // how many have been taken in

	from     io.ReaderAt
	unpacker *zstd.Decoder
	pages    pageReader
	debug    []*storedFile
	files    fileCache
	restored []*image // the latest used last
}

// A part is where one is in the file.
type part struct {
	partHeader
	offset int64
}

// Open opens a saved run, which must be closed.
func Open(path string) (*Run, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe must not hold us up
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a saved run: it is not a regular file", path)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	r, err := Read(path, f, info.Size())
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return r, nil
}

// Read is Open for so many bytes that have a name.
func Read(path string, from io.ReaderAt, size int64) (*Run, error) {
	r := &Run{Path: path, from: from, Cut: true}
	r.pages.run = r
	r.unpacker, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)) // the options are valid
	if err := r.readHeader(); err != nil {
		return nil, err
	}
	if err := r.scan(size); err != nil {
		return nil, err
	}
	for _, p := range r.Processes {
		p.conclude()
	}
	if len(r.Processes) == 0 || len(r.Processes[0].Starts) == 0 {
		return nil, fmt.Errorf("%s was cut short before the start of the run had been written, so there is nothing to replay", path)
	}
	r.Processes = slices.DeleteFunc(r.Processes, func(p *Process) bool { return len(p.Starts) == 0 })
	return r, nil
}

// Close releases the file and the processes of its checkpoints.
func (r *Run) Close() (err error) {
	for _, m := range slices.Clone(r.restored) {
		err = errors.Join(err, m.release())
	}
	err = errors.Join(err, r.files.close())
	if f, ok := r.from.(io.Closer); ok {
		err = errors.Join(err, f.Close())
	}
	return err
}

func (r *Run) readHeader() error {
	header := make([]byte, fileHeaderSize)
	n, err := r.from.ReadAt(header, 0)
	version := binary.LittleEndian.Uint32(header[len(magic):])
	switch text := string(header[:n]); {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case n == 0:
		return fmt.Errorf("%s is not a saved run: it is empty", r.Path)
	case !strings.HasPrefix(text, magic[:min(n, len(magic))]) && strings.Contains(text, "CQR"):
		return fmt.Errorf("%s is damaged: it seems to have been copied as text, which has changed its bytes", r.Path)
	case !strings.HasPrefix(text, magic[:min(n, len(magic))]):
		return fmt.Errorf("%s is not a saved run; cqct record makes those", r.Path)
	case n < len(header): // scan finds it cut short
	case !endsInSum(header) || version == 0:
		return &Damaged{Path: r.Path, What: "the checksum of its header is wrong"}
	case version > Version:
		return fmt.Errorf("%s is a saved run of version %d, and this cqct opens those up to version %d; use a later one", r.Path, version, Version)
	}
	return nil
}

// scan takes in each whole part.
func (r *Run) scan(size int64) error {
	var buffer []byte
	header := make([]byte, partHeaderSize)
	for at := int64(fileHeaderSize); at < size; {
		if !r.Cut {
			return r.blame(at, damage("it comes after the last"))
		}
		if size-at < partHeaderSize {
			return nil
		}
		if _, err := r.from.ReadAt(header, at); err != nil {
			return err
		}
		if !endsInSum(header) {
			return r.blame(at, damage("the checksum of its header is wrong"))
		}
		p := part{offset: at}
		_, _ = binary.Decode(header, binary.LittleEndian, &p.partHeader) // it has that size
		if p.Stored > p.Plain || p.Plain > maxPlainSize {
			return r.blame(at, damage("it is too large"))
		}
		at += partHeaderSize + int64(p.Stored)
		if at > size {
			return nil
		}
		buffer = slices.Grow(buffer[:0], int(p.Stored))[:p.Stored]
		if err := r.readStored(&p, buffer); err != nil {
			return err
		}
		if err := r.takeIn(p); err != nil {
			return r.blame(p.offset, err)
		}
		r.Length = p.elapsed()
		r.parts++
	}
	return nil
}

func (r *Run) readStored(p *part, into []byte) error {
	n, err := r.from.ReadAt(into, p.offset+partHeaderSize)
	if n < len(into) {
		return fmt.Errorf("cannot read %s: %w", r.Path, err)
	}
	if sum(into) != p.PayloadSum {
		return r.blame(p.offset, damage("its checksum is wrong"))
	}
	return nil
}

// payload reads and unpacks that of a part.
func (r *Run) payload(p *part) ([]byte, error) {
	stored := make([]byte, p.Stored)
	if err := r.readStored(p, stored); err != nil || p.Stored == p.Plain {
		return stored, err
	}
	plain, err := r.unpacker.DecodeAll(stored, make([]byte, 0, p.Plain))
	if err != nil || len(plain) != int(p.Plain) {
		return nil, r.blame(p.offset, damage("it cannot be unpacked"))
	}
	return plain, nil
}

// decode has a function read the whole payload of a part.
func (r *Run) decode(p *part, read func(*decoder)) error {
	data, err := r.payload(p)
	if err != nil {
		return err
	}
	d := &decoder{data: data}
	read(d)
	return r.blame(p.offset, d.finish())
}

// takeIn notes where a large part is, and reads a small one.
func (r *Run) takeIn(p part) error {
	large := p.Kind == pagesPart || p.Kind == memoryPart || p.Kind == eventsPart
	switch {
	case (p.Kind == machinePart) != (p.offset == int64(fileHeaderSize)):
		return damage("it is out of place")
	case !large && p.Plain > maxSmallSize:
		return damage("it is too large")
	case p.Kind == machinePart:
		return r.decode(&p, r.readMachine)
	case p.Kind == pagesPart:
		return r.addPages(p)
	case p.Kind == processPart && int(p.Process) == len(r.Processes)+1:
		return r.decode(&p, r.readProcess)
	case p.Kind == filePart && p.Process == 0:
		return r.decode(&p, func(d *decoder) { r.debug = append(r.debug, r.readFile(d)) })
	case p.Kind == closingPart:
		return r.readClosing(p)
	case p.Process == 0 || int(p.Process) > len(r.Processes):
		return damage("it is of no known process")
	}
	return r.Processes[p.Process-1].takeIn(p)
}

func (r *Run) readClosing(closing part) error {
	unended := func(p *Process) bool { return len(p.Starts) > 0 && p.Ending == nil }
	switch {
	case closing.First != 0 && closing.First != r.parts:
		return damage(fmt.Sprintf("%d parts were written before it, and there are %d", closing.First, r.parts))
	case slices.ContainsFunc(r.Processes, unended):
		return damage("the end of a process is missing before it")
	}
	r.Cut = false
	return nil
}

func (r *Run) readMachine(d *decoder) {
	for range d.count(1) {
		if name := d.text(); !slices.Contains(x86.HostFeatures(), name) {
			r.Lacks = append(r.Lacks, name)
		}
	}
	// Without these, tzcnt and lzcnt do not fault, but give other results.
	for _, name := range []string{"abm", "bmi1"} {
		if slices.Contains(r.Lacks, name) {
			d.fail(&Unsuited{Lacks: []string{name}})
		}
	}
}

func (r *Run) addPages(p part) error {
	if p.First != r.pages.count || p.Count == 0 || p.Count > pagesInPart || p.Plain != p.Count*pageSize {
		return damage("its pages do not follow the last")
	}
	r.pages.parts = append(r.pages.parts, p)
	r.pages.count += uint64(p.Count)
	return nil
}

func (r *Run) readProcess(d *decoder) {
	p := newProcess(r, Birth{Pid: d.upTo(anyID), Parent: d.upTo(len(r.Processes)), Pos: d.upTo(anyNumber)})
	d.flags(&p.Execed)
	d.require(p.Pid != 0, "its process has no id")
	if p.Parent != 0 {
		parent := r.Processes[p.Parent-1]
		parent.Children = append(parent.Children, p)
	}
	r.Processes = append(r.Processes, p)
}
