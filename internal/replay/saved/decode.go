package saved

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A decoder reads the payload of a part. After its first error it gives zeros, and so empty lists.
// A checksum only rules out accidents, so all that a replay relies on is checked here.
type decoder struct {
	data []byte
	err  error
}

func (d *decoder) fail(err error) {
	d.err, d.data = cmp.Or(d.err, err), nil
}

// require fails unless something holds.
func (d *decoder) require(holds bool, otherwise string) {
	if !holds {
		d.fail(damage(otherwise))
	}
}

// finish returns the error, if there is one or something is left over.
func (d *decoder) finish() error {
	d.require(len(d.data) == 0, "it has bytes to spare")
	return d.err
}

func (d *decoder) word() uint64 {
	v, n := binary.Uvarint(d.data)
	if n <= 0 {
		d.fail(damage("it ends in a number"))
		return 0
	}
	d.data = d.data[n:]
	return v
}

func (d *decoder) words(into ...*uint64) {
	for _, p := range into {
		*p = d.word()
	}
}

func (d *decoder) signed() int {
	v := d.word()
	return int(int64(v>>1) ^ -int64(v&1))
}

// upTo reads a number that has a limit.
func (d *decoder) upTo(limit int) int {
	n := d.word()
	if n > uint64(limit) {
		d.fail(damage(fmt.Sprintf("it has %d where the limit is %d", n, limit)))
		return 0
	}
	return int(n)
}

const anyNumber, anyID = 1 << 60, math.MaxInt32

// count reads the length of a list whose items take some bytes at least.
func (d *decoder) count(least int) int { return d.upTo(len(d.data) / least) }

func (d *decoder) take(n int) []byte {
	if n > len(d.data) {
		d.fail(damage("it ends in some bytes"))
		return nil
	}
	taken := d.data[:n:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) bytes(limit int) []byte { return d.take(d.upTo(limit)) }

func (d *decoder) text() string { return string(d.bytes(1 << 16)) }

func (d *decoder) flags(into ...*bool) {
	bits := d.upTo(1<<len(into) - 1)
	for i, p := range into {
		*p = bits>>i&1 != 0
	}
}

func (d *decoder) ranges() (all []target.Range) {
	for range d.count(2) {
		all = append(all, target.Range{Addr: d.word(), Size: d.word()})
	}
	return all
}

// extents reads those of something that has so many pages, in a file that has stored so many.
func (d *decoder) extents(size, stored uint64) (all []extent) {
	var end uint64
	for range d.count(3) {
		x := extent{at: end + uint64(d.upTo(anyNumber)), count: uint64(d.upTo(anyNumber)), page: uint64(d.upTo(anyNumber))}
		end = x.at + x.count
		if end > size || x.page+x.count > stored {
			d.fail(damage("it refers to pages that are not there"))
			return nil
		}
		all = append(all, x)
	}
	return all
}

func (d *decoder) context() *target.Context {
	c, hasVectors := &target.Context{}, false
	d.flags(&c.Passed, &c.Guest, &hasVectors)
	known := d.upTo(1<<len(registerNumbers) - 1)
	for i, n := range registerNumbers {
		if known>>i&1 != 0 {
			c.Set(n, d.word())
		}
	}
	if !hasVectors {
		return c
	}
	var lacks string
	if c.Vectors, lacks = x86.Local(d.bytes(x86.PortableSize)); lacks != "" {
		d.fail(&Unsuited{Lacks: []string{lacks}})
	}
	return c
}

func (d *decoder) point() (p log.Point) {
	p.Kind = pointKinds[d.upTo(len(pointKinds)-1)]
	p.PC, p.Count, p.State = d.word(), d.upTo(anyNumber), log.CheckpointID(d.upTo(anyNumber))
	d.flags(&p.Trap)
	return p
}

func (d *decoder) moment() log.Moment {
	const leastTask = 5
	m := log.Moment{Pos: d.upTo(anyNumber), Taken: d.upTo(agent.Room), At: d.point(), Hits: log.Uncounted}
	m.Current, m.Program, m.ClockData = d.upTo(anyID), d.upTo(anyID), d.word()
	seen := map[int]bool{0: true}
	for range d.upTo(min(len(d.data)/leastTask, 1<<16)) {
		t := log.Task{ID: d.upTo(anyID)}
		d.flags(&t.Calling)
		t.Context, t.Unsettled = d.context(), d.ranges()
		d.require(t.Context.Vectors != nil && !seen[t.ID], "it has a thread twice, or without registers")
		if d.err != nil {
			return m
		}
		m.Tasks, seen[t.ID] = append(m.Tasks, t), true
	}
	m.Arrivals = map[uint64]int{}
	for range d.count(2) {
		pc := d.word()
		m.Arrivals[pc] = d.upTo(anyNumber)
	}
	m.Foreign = d.ranges()
	d.require(m.At.Kind == log.Immediately || m.At.Kind == log.AtFault || m.At.Kind == log.AtState && m.Context() != nil, "its moment cannot be found")
	return m
}

// addressPages is how many pages a process can have.
const addressPages = 1 << 47 / pageSize

func (d *decoder) portrait() *target.Portrait {
	p := &target.Portrait{Auxv: map[uint64]uint64{}}
	for range d.count(2) {
		key := d.word()
		p.Auxv[key] = d.word()
	}
	d.words(&p.Break, &p.StackLimit)
	var end uint64
	for range d.count(8) {
		var r target.Region
		r.Start = uint64(d.upTo(addressPages)) * pageSize
		r.End = r.Start + uint64(d.upTo(addressPages))*pageSize
		d.flags(&r.Read, &r.Write, &r.Exec, &r.Shared)
		r.Path, r.Offset, r.Object, r.ObjectSize = d.text(), d.word(), d.upTo(anyID), d.word()
		r.Guards = d.ranges()
		d.require(r.Start >= end && r.End > r.Start, "its mappings are out of order")
		p.Regions, end = append(p.Regions, r), r.End
	}
	for range d.count(3) {
		p.Arenas = append(p.Arenas, target.Arena{Addr: d.word(), CodeUsed: uint64(d.upTo(target.ArenaCode)), DataUsed: uint64(d.upTo(target.ArenaSize - target.ArenaCode))})
	}
	p.Overlays = d.ranges()
	return p
}

// event gets the data of a large write from a function, which reads its extents.
func (d *decoder) event(paged func(size int) []byte) *log.Event {
	var hasCall, hasContext, hasRemap, hasReadings bool
	e := &log.Event{Kind: eventKinds[d.upTo(len(eventKinds)-1)], Task: d.upTo(anyID), At: d.point()}
	d.flags(&hasCall, &hasContext, &hasRemap, &hasReadings)
	e.Bridge, e.Packed = log.CheckpointID(d.upTo(anyNumber)), d.records()
	if hasCall {
		e.Call = d.call()
	}
	if e.Kind == log.Return {
		d.words(&e.Result, &e.RCX, &e.R11)
	}
	if hasContext {
		e.Context = d.context()
	}
	if hasRemap {
		e.Remap = d.remap()
	}
	if hasReadings {
		e.Readings = append([]byte{}, d.bytes(patch.ClockRoom)...)
	}
	for range d.count(2) {
		w, size := target.Bytes{Base: d.word()}, d.upTo(maxPlainSize)
		if size >= pagedWrite {
			w.Data = paged(size)
		} else {
			w.Data = d.take(size)
		}
		e.Writes = append(e.Writes, w)
	}
	for range d.count(3) {
		e.Turns = append(e.Turns, log.Turn{Pid: d.upTo(anyID), From: d.upTo(anyNumber), To: d.upTo(anyNumber)})
	}
	d.require(hasCall || e.Kind != log.Enter && e.Kind != log.Return && !hasRemap, "an event lacks its system call")
	d.require(e.Kind != log.Birth || hasContext && e.Context.Vectors != nil && e.Task != 0, "a new thread lacks its registers")
	d.require(e.Kind != log.Signal || hasContext, "a signal lacks its registers")
	return e
}

// records reads those of the agent.
func (d *decoder) records() []byte {
	all := d.bytes(agent.Room)
	for rest := all; len(rest) > 0; {
		r, err := agent.Decode(rest)
		if err != nil {
			d.fail(damage("a record of a system call is cut short"))
			return nil
		}
		rest = rest[r.Size:]
	}
	return all
}

func (d *decoder) call() *log.Call {
	c := &log.Call{Number: d.signed()}
	d.flags(&c.Compat)
	for i := range c.Args {
		c.Args[i] = d.word()
	}
	c.Used = d.upTo(len(c.Args))
	d.words(&c.PC, &c.SP, &c.Sends.Addr)
	c.Sends.Size, c.Sent = uint64(d.upTo(pageSize)), uint32(d.word())
	return c
}

// remap reads a call that the replay will really make, and so must only change the replay's own memory.
func (d *decoder) remap() *log.Remap {
	const mmap, mprotect, munmap, brk, mremap, madvise, anonymous = 9, 10, 11, 12, 25, 28, 0x20
	m := &log.Remap{Number: d.word()}
	for i := range m.Args {
		m.Args[i] = d.word()
	}
	m.Result = d.word()
	switch m.Number {
	case mmap:
		d.require(m.Args[3]&anonymous != 0, "it would have the replay map a file")
	case mprotect, munmap, brk, mremap, madvise:
	default:
		d.fail(damage("it would have the replay make a system call"))
	}
	return m
}

// ending also returns the number of the last moment's checkpoint.
func (d *decoder) ending() (*Ending, log.CheckpointID) {
	const lastSignal = 64
	e := &Ending{How: How(d.upTo(int(Lost)))}
	last := log.CheckpointID(d.upTo(anyNumber))
	e.Packed, e.Readings = d.records(), d.bytes(patch.ClockRoom)
	switch e.How {
	case Exited:
		e.Status = d.upTo(math.MaxUint8)
	case Left, Lost:
		e.Why = d.text()
	default:
		e.Signal = &target.Siginfo{Number: d.upTo(lastSignal)}
		d.flags(&e.Signal.Detailed)
		e.Signal.Code, e.Signal.Sender, e.Signal.Addr = d.signed(), d.signed(), d.word()
	}
	return e, last
}
