package saved

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A Writer writes a run as it happens. It must be closed.
type Writer struct {
	stream *stream
	pages  *pageWriter
	began  time.Time

	parts       uint64
	processes   int
	checkpoints log.CheckpointID
	files       map[*byte][]extent // by where they are mapped here
	buffer      []byte
}

// NewWriter starts a run of this machine.
func NewWriter(to io.Writer) *Writer {
	w := &Writer{stream: newStream(to), began: time.Now(), files: map[*byte][]extent{}}
	w.pages = newPageWriter(func(first uint64, pages []byte) {
		w.send(partHeader{Kind: pagesPart, First: first, Count: uint32(len(pages) / pageSize)}, pages)
	})
	var e encoder
	e.count(len(x86.HostFeatures()))
	for _, name := range x86.HostFeatures() {
		e.text(name)
	}
	w.put(partHeader{Kind: machinePart}, &e)
	return w
}

func (w *Writer) send(h partHeader, payload []byte) {
	h.Milliseconds = uint32(time.Since(w.began).Milliseconds())
	w.stream.put(h, payload)
	w.parts++
}

// put writes a part, after the pages that it may refer to.
func (w *Writer) put(h partHeader, e *encoder) {
	w.pages.flush()
	w.send(h, e.data)
}

// Err returns that of a write which has failed by now.
func (w *Writer) Err() error { return w.stream.err() }

// Size returns how many bytes have been written by now.
func (w *Writer) Size() int64 { return w.stream.size.Load() }

// Close waits until all has been written. Unless the run is whole, the file will be taken for one that was cut short.
func (w *Writer) Close(whole bool) error {
	if whole {
		w.pages.flush()
		w.send(partHeader{Kind: closingPart, First: w.parts}, nil)
	}
	return w.stream.close()
}

// Process adds one, and returns its number.
func (w *Writer) Process(b Birth) int {
	w.processes++
	var e encoder
	e.words(uint64(b.Pid), uint64(b.Parent), uint64(b.Pos))
	e.flags(b.Execed)
	w.put(partHeader{Kind: processPart, Process: uint32(w.processes)}, &e)
	return w.processes
}

// File adds a module of a process, or with process 0 a file of debug info. The data must not change while the writer is in use.
func (w *Writer) File(process int, f File, data []byte) {
	extents, known := w.files[&data[0]]
	if !known {
		extents = w.pages.add(nil, 0, data)
		w.files[&data[0]] = extents
	}
	var e encoder
	e.text(f.Path)
	e.text(f.LoadedAs)
	e.words(uint64(f.Program), f.Low, f.High)
	e.flags(f.Executable)
	e.count(len(data))
	e.extents(extents)
	w.put(partHeader{Kind: filePart, Process: uint32(process)}, &e)
}

// Checkpoint adds one, with its memory if it has an image, which must be a copy and not borrowed.
func (w *Writer) Checkpoint(process int, use Use, c *log.Checkpoint) (log.CheckpointID, error) {
	h := partHeader{Kind: memoryPart, Process: uint32(process), First: uint64(w.checkpoints + 1)}
	if c.Image != nil {
		memory, err := w.memory(c.Image)
		if err != nil {
			return 0, fmt.Errorf("cannot save a checkpoint: %w", err)
		}
		w.put(h, memory)
	}
	var e encoder
	e.count(int(use))
	e.moment(&c.Moment)
	h.Kind = momentPart
	w.put(h, &e)
	w.checkpoints++
	return w.checkpoints, nil
}

func (w *Writer) memory(image log.Image) (*encoder, error) {
	sitter, ok := image.(target.Sitter)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	portrait, err := sitter.Portray()
	if err != nil {
		return nil, err
	}
	var extents []extent
	for _, r := range sortedData(portrait.Regions, portrait.Arenas) {
		extents = w.addMemory(extents, sitter, r)
	}
	if err := image.Read(0, nil); err != nil { // it has been killed, and read as zeros
		return nil, err
	}
	var e encoder
	e.portrait(portrait)
	e.extents(extents)
	return &e, nil
}

func (w *Writer) addMemory(list []extent, from target.Sitter, r target.Range) []extent {
	const batch = 64 * pageSize
	if w.buffer == nil {
		w.buffer = make([]byte, batch)
	}
	for at, end := r.Addr, r.Addr+r.Size; at < end; at += batch {
		data := w.buffer[:min(batch, end-at)]
		from.ReadPages(at, data)
		list = w.pages.add(list, at/pageSize, data)
	}
	return list
}

// sortedData returns all the memory that may not be zeros, in order.
func sortedData(regions []target.Region, arenas []target.Arena) (all []target.Range) {
	for _, r := range regions {
		all = append(all, r.Data...)
	}
	for _, a := range arenas {
		all = append(all, target.Range{Addr: a.Addr, Size: pagesIn(a.CodeUsed) * pageSize},
			target.Range{Addr: a.Addr + target.ArenaCode, Size: pagesIn(a.DataUsed) * pageSize})
	}
	slices.SortFunc(all, func(a, b target.Range) int { return cmp.Compare(a.Addr, b.Addr) })
	return all
}

// ErrClocked is the error for a log that can be replayed only with the breakpoint that it was made with.
var ErrClocked = errors.New("its threads were switched at the hits of a check")

// Events adds those of a log from one on, with the checkpoints that they refer to. Its Readings must be up to date.
func (w *Writer) Events(process int, l *log.Log, from int) error {
	const enough = 1 << 20
	for from < l.End() {
		var e encoder
		pos, written := from, 0
		for full := false; !full; pos++ {
			event, err := w.withCheckpoints(process, l, *l.At(pos))
			if err != nil {
				return err
			}
			for _, write := range event.Writes {
				written += len(write.Data)
			}
			full = pos == l.End()-1 || len(e.data)+len(event.Packed)+written >= enough
			if full { // so that the run can be replayed this far if nothing follows
				event.Readings = l.ReadingsFrom(pos)
			}
			e.event(&event, func(data []byte) []extent { return w.pages.add(nil, 0, data) })
		}
		w.put(partHeader{Kind: eventsPart, Process: uint32(process), First: uint64(from), Count: uint32(pos - from)}, &e)
		from = pos
	}
	return nil
}

// withCheckpoints adds those of an event, and returns it with the file's numbers for them.
func (w *Writer) withCheckpoints(process int, l *log.Log, e log.Event) (_ log.Event, err error) {
	if e.At.Kind == log.AtHit {
		return e, ErrClocked
	}
	if e.At.State != 0 {
		if e.At.State, err = w.Checkpoint(process, ForEvent, l.Checkpoint(e.At.State)); err != nil {
			return e, err
		}
	}
	if e.Bridge != 0 { // a replay goes on from there in any case
		e.Bridge, err = w.Checkpoint(process, ForStart, l.Checkpoint(e.Bridge))
	}
	return e, err
}

// End ends the log of a process. The checkpoint of its last moment has been added.
func (w *Writer) End(process int, ending *Ending, last log.CheckpointID) {
	var e encoder
	e.ending(ending, last)
	w.put(partHeader{Kind: endingPart, Process: uint32(process)}, &e)
}
