package saved

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// An encoder makes the payload of a part. Each method has its like in decode.go.
type encoder struct{ data []byte }

func (e *encoder) words(all ...uint64) {
	for _, n := range all {
		e.data = binary.AppendUvarint(e.data, n)
	}
}

func (e *encoder) ints(all ...int) {
	for _, n := range all {
		e.data = binary.AppendVarint(e.data, int64(n))
	}
}

func (e *encoder) count(n int) { e.words(uint64(n)) }

func (e *encoder) bytes(data []byte) {
	e.count(len(data))
	e.data = append(e.data, data...)
}

func (e *encoder) text(s string) { e.bytes([]byte(s)) }

// flags packs them from the lowest bit up.
func (e *encoder) flags(all ...bool) {
	var bits uint64
	for i, set := range all {
		if set {
			bits |= 1 << i
		}
	}
	e.words(bits)
}

func (e *encoder) ranges(all []target.Range) {
	e.count(len(all))
	for _, r := range all {
		e.words(r.Addr, r.Size)
	}
}

func (e *encoder) extents(all []extent) {
	e.count(len(all))
	var end uint64
	for _, x := range all {
		e.words(x.at-end, x.count, x.page)
		end = x.at + x.count
	}
}

// registerNumbers is those that a context can have, by the ABI's numbers for DWARF, and then orig_rax.
var registerNumbers = []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 49, 50, 51, 52, 53, 54, 55, 58, 59, arch.OrigAX}

func (e *encoder) context(c *target.Context) {
	e.flags(c.Passed, c.Guest, c.Vectors != nil)
	var known []bool
	var values []uint64
	for _, n := range registerNumbers {
		v, ok := c.Get(n)
		known = append(known, ok)
		if ok {
			values = append(values, v)
		}
	}
	e.flags(known...)
	e.words(values...)
	if c.Vectors != nil {
		e.bytes(x86.Portable(c.Vectors))
	}
}

// The format's numbers for kinds are their places in these lists. No event is saved at a hit of a clock, which a later replay would lack.
var (
	pointKinds = []log.PointKind{log.Immediately, log.AtCall, log.AtInstruction, log.AtFault, log.AtCount, log.AtState}
	eventKinds = []log.Kind{log.Enter, log.Return, log.Instruction, log.Signal, log.Pause, log.Resume, log.Birth, log.Exit, log.Foreign}
)

func (e *encoder) point(p log.Point) {
	e.count(slices.Index(pointKinds, p.Kind))
	e.words(p.PC, uint64(p.Count), uint64(p.State))
	e.flags(p.Trap)
}

func (e *encoder) moment(m *log.Moment) {
	e.words(uint64(m.Pos), uint64(m.Taken))
	e.point(log.Point{Kind: m.At.Kind, PC: m.At.PC, Trap: m.At.Trap})
	e.words(uint64(m.Current), uint64(m.Program), m.ClockData)
	e.count(len(m.Tasks))
	for _, t := range m.Tasks {
		e.count(t.ID)
		e.flags(t.Calling)
		e.context(t.Context)
		e.ranges(t.Unsettled)
	}
	e.count(len(m.Arrivals))
	for _, pc := range slices.Sorted(maps.Keys(m.Arrivals)) {
		e.words(pc, uint64(m.Arrivals[pc]))
	}
	e.ranges(m.Foreign)
}

func (e *encoder) portrait(p *target.Portrait) {
	e.count(len(p.Auxv))
	for _, key := range slices.Sorted(maps.Keys(p.Auxv)) {
		e.words(key, p.Auxv[key])
	}
	e.words(p.Break, p.StackLimit)
	e.count(len(p.Regions))
	for _, r := range p.Regions {
		e.words(r.Start/pageSize, (r.End-r.Start)/pageSize)
		e.flags(r.Read, r.Write, r.Exec, r.Shared)
		e.text(r.Path)
		e.words(r.Offset, uint64(r.Object), r.ObjectSize)
		e.ranges(r.Guards)
	}
	e.count(len(p.Arenas))
	for _, a := range p.Arenas {
		e.words(a.Addr, a.CodeUsed, a.DataUsed)
	}
	e.ranges(p.Overlays)
}

// event puts large writes in pages by a function.
func (e *encoder) event(v *log.Event, paged func([]byte) []extent) {
	e.count(slices.Index(eventKinds, v.Kind))
	e.count(v.Task)
	e.point(v.At)
	e.flags(v.Call != nil, v.Context != nil, v.Remap != nil, v.Readings != nil)
	e.count(int(v.Bridge))
	e.bytes(v.Packed)
	if c := v.Call; c != nil {
		e.ints(c.Number)
		e.flags(c.Compat)
		e.words(c.Args[:]...)
		e.words(uint64(c.Used), c.PC, c.SP, c.Sends.Addr, c.Sends.Size, uint64(c.Sent))
	}
	if v.Kind == log.Return {
		e.words(v.Result, v.RCX, v.R11)
	}
	if v.Context != nil {
		e.context(v.Context)
	}
	if m := v.Remap; m != nil {
		e.words(m.Number)
		e.words(m.Args[:]...)
		e.words(m.Result)
	}
	if v.Readings != nil {
		e.bytes(v.Readings)
	}
	e.count(len(v.Writes))
	for _, w := range v.Writes {
		e.words(w.Base, uint64(len(w.Data)))
		if len(w.Data) >= pagedWrite {
			e.extents(paged(w.Data))
		} else {
			e.data = append(e.data, w.Data...)
		}
	}
	e.count(len(v.Turns))
	for _, t := range v.Turns {
		e.words(uint64(t.Pid), uint64(t.From), uint64(t.To))
	}
}

// ending is given the number of the last moment's checkpoint.
func (e *encoder) ending(v *Ending, last log.CheckpointID) {
	e.words(uint64(v.How), uint64(last))
	e.bytes(v.Packed)
	e.bytes(v.Readings)
	switch v.How {
	case Exited:
		e.count(v.Status)
	case Left, Lost:
		e.text(v.Why)
	default:
		e.count(v.Signal.Number)
		e.flags(v.Signal.Detailed)
		e.ints(v.Signal.Code, v.Signal.Sender)
		e.words(v.Signal.Addr)
	}
}
