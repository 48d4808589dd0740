package control

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// A Tally counts the calls of a function by their return addresses, inside the target where it can.
// A trap adds each new address to the table there.
type Tally struct {
	*Breakpoint
	Entry uint64

	table  uint64 // 0 if there is no gate
	counts map[uint64]*tallied
}

type tallied struct {
	cell            uint64
	inside, trapped int64
}

// Tally starts to count the calls of the x86 function at an address.
func (t *Target) Tally(entry uint64) (*Tally, error) {
	if _, ok := t.Process.(target.Detourer); !ok || t.Program.Arch.Link != 0 {
		return nil, fmt.Errorf("cannot count calls inside %s: %w", t.Name(), errors.ErrUnsupported)
	}
	y := &Tally{Entry: entry, counts: map[uint64]*tallied{}}
	y.Breakpoint = &Breakpoint{target: t, internal: true, bare: true, handler: y.trapped}
	s := &site{Site: debuginfo.Site{Place: t.barePlace(entry), Entry: entry}, tally: y}
	t.breaks.all = append(t.breaks.all, y.Breakpoint)
	if _, err := t.gates.patchSite(entry, true); err != nil { // a gate would have taken any loop to the entry with it
		for pc, jump := range t.loopsTo(debuginfo.Site{Place: t.Program.PlaceAt(entry).Outermost(), Entry: entry}, true) {
			s.looping = map[int]bool{}
			if err := y.insert(&site{Site: debuginfo.Site{Place: t.barePlace(pc)}, loop: s, jump: jump}); err != nil {
				return nil, err
			}
		}
	}
	return y, y.insert(s)
}

func (y *Tally) trapped(f *Frame) error {
	t := y.target
	word := func(addr uint64) (uint64, error) { // a page for the cache would cost more
		return target.Load(t.Process, t.Program.Model().Bases[ctype.PtrInt], addr)
	}
	back, err := word(f.regs.Values[t.Program.Arch.SP])
	if err != nil {
		return err
	}
	if y.counts[back] == nil {
		y.counts[back] = &tallied{}
	}
	c := y.counts[back]
	if c.trapped++; y.table == 0 || c.cell != 0 || t.Program.Arch != arch.AMD64 {
		return nil
	}
	bucket := patch.Bucket(y.table, back)
	next, err := word(bucket)
	if err != nil {
		return err
	}
	if c.cell, _ = t.Process.(target.Detourer).Reserve(y.Entry, patch.CellSize, false); c.cell == 0 {
		return nil // its calls go on trapping
	}
	return errors.Join(target.Write(t.Process, c.cell, patch.Cell(back, next)), target.Write(t.Process, bucket, binary.LittleEndian.AppendUint64(nil, c.cell)))
}

// Counts returns the calls by return address. Once the memory has gone they are as they were at the last asking.
func (y *Tally) Counts() map[uint64]int64 {
	all := map[uint64]int64{}
	for back, c := range y.counts {
		var word [8]byte
		if t := y.target; c.cell != 0 && len(y.sites) > 0 && t.ended == nil && t.Process.Read(c.cell, word[:]) == nil {
			c.inside = int64(binary.LittleEndian.Uint64(word[:]))
		}
		all[back] = c.inside + c.trapped
	}
	return all
}

// Gate returns the addresses of the code that counts, if there is any.
func (y *Tally) Gate() (low, high uint64) {
	if g := y.target.gates.at[y.Entry]; g != nil && g.detour != nil {
		return g.detour.At, g.detour.At + uint64(len(g.detour.Code))
	}
	return 0, 0
}
