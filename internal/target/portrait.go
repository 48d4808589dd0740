package target

import "os"

// A Portrait is all that it takes to make a copy of a process again, elsewhere, but for the contents of its memory.
type Portrait struct {
	Auxv       map[uint64]uint64
	Break      uint64 // the end of the heap that brk moves, rounded up to a page
	StackLimit uint64

	Regions  []Region // ascending
	Arenas   []Arena
	Overlays []Range // code of ours that stands in for the vDSO's
}

// A Region is a mapping of a Portrait. Its Path and Offset are only a label: no file is opened.
type Region struct {
	Mapping

	// Object, unless it is 0, numbers some memory of ObjectSize bytes which the region maps at Offset, as others may.
	Object     int
	ObjectSize uint64

	Guards []Range // pages that fault

	// Data is the parts that may hold anything but zeros. Only Portray sets it.
	Data []Range
}

// An Arena is memory of ours: ArenaCode bytes of code and then data, up to ArenaSize. It says how much of each is taken.
type Arena struct{ Addr, CodeUsed, DataUsed uint64 }

// The layout of an Arena.
const ArenaCode, ArenaSize = 1 << 20, 5 << 18

// A Sitter is a Replica that can be saved.
type Sitter interface {
	Portray() (*Portrait, error)
	// ReadPages fills p with the program's own bytes, and with zeros where there is no memory.
	ReadPages(addr uint64, p []byte)
}

// A Restorer makes processes from portraits.
type Restorer interface {
	// Restore returns one whose memory fill has written. The kernel keeps it and its copies from every file, socket and process.
	Restore(p *Portrait, as Identity, fill func(write func(addr uint64, data []byte) error) error) (Restored, error)
}

// An Identity is who a restored process says that it is.
type Identity struct {
	Pid int
	// Open stands in for that of a Process.
	Open func(path string, addr uint64) (*os.File, string, error)
}

// A Restored is a Replica that has come from a Portrait, or from another such.
type Restored interface {
	Replica
	// Overlays are those of the portrait.
	Overlays() []Range
	// Pose has a task say that it is about to take a signal.
	Pose(Task, *Siginfo)
}
