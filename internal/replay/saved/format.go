// Package saved writes and reads saved runs: files that hold the logs of some processes, checkpoints of their memory,
// and their code and debug info. docs/saved-format.md defines the format, which every later release must open.
//
// A file is a stream of checksummed parts, each of which refers only to earlier ones, so any whole prefix is a run.
// Memory and files are lists of pages, and each distinct page is stored once.
package saved

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"time"

	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// Version is that of the files that are written, and the latest that is read.
const Version = 2

// magic starts a file. As in PNG, its bytes show up a transfer that changes line ends or drops the high bit.
const magic = "\x89CQR\r\n\x1a\n"

const (
	fileHeaderSize = len(magic) + 8
	partHeaderSize = 40

	pageSize     = 4096
	pagesInPart  = 128
	maxPlainSize = 1 << 30 // of a part, and of all that its events write
	maxSmallSize = 1 << 26 // of a part that is read as the file is opened

	// An event's write of this many bytes is stored as pages. It is likely to be a library, which each process maps again.
	pagedWrite = 4 * pageSize
)

// A partKind says what a part holds. The numbers are the format's.
type partKind uint32

const (
	machinePart partKind = 1 + iota
	pagesPart
	processPart
	filePart
	memoryPart
	momentPart
	eventsPart
	endingPart
	closingPart
)

// A partHeader is as it is in the file. First and Count number the part's pages or events, or First alone its checkpoint.
// In the closing part, First is 0 or the number of parts before it.
type partHeader struct {
	Kind         partKind
	Process      uint32 // from 1, or 0 for none
	First        uint64
	Count        uint32
	Milliseconds uint32 // since the recording began

	Stored, Plain uint32 // sizes. The payload is a frame of Zstandard unless they are equal
	PayloadSum    uint32
	HeaderSum     uint32 // of the rest of the header
}

func (h *partHeader) elapsed() time.Duration { return time.Duration(h.Milliseconds) * time.Millisecond }

// encode returns the header, with its checksum.
func (h *partHeader) encode() []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, h) // its size is fixed
	return withSum(data[:partHeaderSize-4])
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func withSum(data []byte) []byte { return binary.LittleEndian.AppendUint32(data, sum(data)) }

// endsInSum reports whether some bytes are what withSum returned.
func endsInSum(data []byte) bool {
	n := len(data) - 4
	return sum(data[:n]) == binary.LittleEndian.Uint32(data[n:])
}

// A Use says what a checkpoint is for. The numbers are the format's.
type Use uint8

// The uses.
const (
	ForEvent Use = iota // an event or the ending refers to it
	ForStart            // a replay can start there. The first of a process is its beginning
)

// A Birth says where a process comes from.
type Birth struct {
	Pid    int
	Parent int // the number of that process, or 0
	Pos    int // how many events the parent had had
	// Execed says that it is another program than its parent from the start.
	Execed bool
}

// A File is a program, a library or a file of debug info.
type File struct {
	Path string

	// Of a module: the dynamic linker's name for it, how many execs there had been, and where it was loaded.
	LoadedAs   string
	Program    int
	Low, High  uint64
	Executable bool
}

// An Ending is how the log of a process ends.
type Ending struct {
	How    How
	Status int             // of Exited
	Signal *target.Siginfo // of Signalled and Killed
	Why    string          // of Left and Lost; it completes "The recording ends here, because ..."

	// Packed and Readings are those of the log.
	Packed, Readings []byte

	// Last is the last moment. It has an image only if that was cheap or is needed, and may have no tasks.
	Last *log.Checkpoint
}

// How is a kind of Ending. The numbers are the format's.
type How uint8

// The kinds.
const (
	Exited    How = iota
	Signalled     // the current task is about to die of a signal
	Killed        // without warning
	Left          // the process went on, unrecorded
	Lost          // the same, though its recording was meant to go on
)

// Exists reports whether a path is that of a saved run, whole or not.
func Exists(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // a pipe is not to be read from
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	start := make([]byte, len(magic))
	_, err = io.ReadFull(file, start)
	return err == nil && string(start) == magic
}
