package sandbox

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// An Outcome is why a call is no longer running.
type Outcome struct {
	target.Mishap

	Returned bool
	Results  [4]uint64 // rax, rdx, xmm0 and xmm1

	Stop       string // the name of one that it has come to
	Overflowed bool   // it has faulted at the end of its stack
}

// Start has a task begin a call, in a sandbox whose mode is Native or Observed.
func (b *Box) Start(t target.Task, c Call, words []uint64) error {
	const unused = 0
	err := errors.Join(
		b.set(back, b.finished-1, unused, c.Function, uint64(max(len(words)-target.StackWords, 0)), c.StartUp, 0, 1),
		b.set(arguments, words...),
	)
	if err != nil {
		return err
	}
	return t.(target.RegWriter).SetReg(arch.AMD64.PC, b.entry)
}

// Plant makes the Stops of a sandbox whose mode is Native. The others need nothing.
func (b *Box) Plant() (err error) {
	const trap = 0xcc
	for addr := range b.Stops {
		b.stops[addr+1] = addr
		err = errors.Join(err, b.host.Write(addr, []byte{trap}))
	}
	return err
}

// Run lets the call go on, for about a slice of time at most.
func (b *Box) Run(t target.Task, slice time.Duration) (o Outcome, err error) {
	for {
		if o.Mishap, err = b.host.RunAlone(slice); err != nil {
			return o, err
		}
		regs, err := t.Regs()
		if err != nil {
			return o, err
		}
		switch pc := regs.Values[arch.AMD64.PC]; {
		case o.Kind != target.Trapped:
			o.Overflowed = o.Kind == target.Faulted && o.Addr-(b.base+guardAt) < stackAt-guardAt
		case pc == b.missed && b.mode != Native:
			if err := b.translateWanted(); err != nil {
				return o, err
			}
			continue
		case pc == b.logFull:
			o.Kind = target.Paused
			return o, b.Drain()
		case pc == b.finished:
			o.Returned = true
			for i := range o.Results {
				if o.Results[i], err = b.get(results + i); err != nil {
					return o, err
				}
			}
		default:
			o.Stop = b.Stops[b.stops[pc]]
		}
		return o, nil
	}
}

// Drain reports the reads that have been logged. It must be called only when the log is full, or the call is not to go on.
func (b *Box) Drain() error {
	const lastFew = 16 // are reported whatever came before, since the last tells where the check failed
	start := b.base + logAt
	end, err := b.get(logEnd)
	if err != nil || end <= start || b.mode != Observed {
		return err
	}
	entries := make([]byte, min(end-start, guardAt-logAt))
	if err := b.host.Read(start, entries); err != nil {
		return err
	}
	recent := make([]target.Range, min(len(entries)/16, 1<<16-15)) // a check that goes round a cycle reads the same again and again
	for ; len(entries) >= 16; entries = entries[16:] {
		r := target.Range{Addr: binary.LittleEndian.Uint64(entries), Size: binary.LittleEndian.Uint64(entries[8:])}
		seen := &recent[r.Addr%uint64(len(recent))]
		if (*seen != r || len(entries) <= 16*lastFew) && !b.Extent().Overlaps(r.Addr, 1) && r.Size < Size {
			b.Read(r.Addr, int(r.Size))
		}
		*seen = r
	}
	return b.set(logEnd, start)
}
