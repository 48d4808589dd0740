//go:build linux && amd64

package ptrace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// splicing is the handlers that run inside a process, and the ways to them.
type splicing struct {
	host               target.FrameHost
	shared, sharedSize uint64
	inherited          bool // a child has kept that memory, so no handler may run

	handlers []*target.Handler    // by address
	splices  []*target.Splice     // by the address of their code; those that have been dissolved stay
	covers   map[uint64][]covered // by the number of each page that they touch
}

// covered is a cover that is in the process.
type covered struct {
	*target.Cover
	splice *target.Splice
}

// below returns the last item of a sorted list that starts at or before an address, or nil.
func below[T any](all []*T, addr uint64, start func(*T) uint64) *T {
	i, _ := slices.BinarySearchFunc(all, addr+1, func(item *T, addr uint64) int { return cmp.Compare(start(item), addr) })
	if i == 0 {
		return nil
	}
	return all[i-1]
}

func (p *process) handlerAt(pc uint64) *target.Handler {
	h := below(p.handlers, pc, func(h *target.Handler) uint64 { return h.At })
	if h == nil || pc-h.At >= uint64(h.Size) {
		return nil
	}
	return h
}

// markAt returns the splice that has some code of ours, or nil, and what that code stands for.
func (p *process) markAt(pc uint64) (*target.Splice, target.Mark) {
	for _, c := range p.covers[pc/target.PageSize] {
		if c.Relay != 0 && pc == c.Addr+target.RelayOffset {
			return c.splice, target.Mark{PC: c.Relay, Own: true}
		}
	}
	s := below(p.splices, pc, func(s *target.Splice) uint64 { return s.At })
	if s == nil || pc-s.At >= uint64(s.Size) {
		return nil, target.Mark{}
	}
	i, _ := slices.BinarySearchFunc(s.Marks, int(pc-s.At)+1, func(m target.Mark, offset int) int { return m.Offset - offset })
	return s, s.Marks[max(i-1, 0)]
}

// coversIn returns those that overlap a range.
func (p *process) coversIn(addr, size uint64) (found []covered) {
	for page := addr / target.PageSize; len(p.covers) > 0 && page <= (addr+size)/target.PageSize; page++ {
		for _, c := range p.covers[page] {
			if c.Addr-addr < size || addr-c.Addr < uint64(c.Len) {
				found = append(found, c)
			}
		}
	}
	return found
}

func pagesOf(c *target.Cover) []uint64 {
	return slices.Compact([]uint64{c.Addr / target.PageSize, (c.Addr + uint64(c.Len) - 1) / target.PageSize})
}

func (p *process) listSplice(s *target.Splice) {
	if p.covers == nil {
		p.covers = map[uint64][]covered{}
	}
	p.splices = append(p.splices, s)
	for i := range s.Covers {
		for _, page := range pagesOf(&s.Covers[i]) {
			p.covers[page] = append(p.covers[page], covered{&s.Covers[i], s})
		}
	}
}

func (p *process) sortSplices() {
	slices.SortFunc(p.splices, func(a, b *target.Splice) int { return cmp.Compare(a.At, b.At) })
	slices.SortFunc(p.handlers, func(a, b *target.Handler) int { return cmp.Compare(a.At, b.At) })
}

// AddHandler implements target.Splicer, as do Splice and Dissolve.
func (p *process) AddHandler(h *target.Handler) error {
	p.journal.describe(handlerCode, h.At, h)
	p.handlers = append(p.handlers, h)
	p.sortSplices()
	return p.writeRaw(h.At, h.Code)
}

func (p *process) Splice(all []*target.Splice) (map[*target.Splice]error, error) {
	defer p.sortSplices()
	standing, err := p.vacateCovers(all)
	if err != nil {
		return nil, err
	}
	regions, err := p.regions()
	if err != nil {
		return nil, err
	}
	changeable := slices.DeleteFunc(slices.Clone(regions), func(m target.Mapping) bool { return !m.Exec || !m.Write && !m.Shared })
	shadowed := slices.ContainsFunc(p.threads, func(t *thread) bool { return t.state == stopped && t.hasShadowStack() })
	if err := p.writeSplices(all); err != nil {
		return nil, err
	}
	refused := map[*target.Splice]error{}
	for _, s := range all {
		why := p.obstacle(s, changeable)
		switch {
		case why != nil:
			refused[s] = why
		case s.Calls && shadowed:
			refused[s] = errors.New("a call that a jump would cover cannot be made from elsewhere, since the program has a shadow stack")
		case slices.ContainsFunc(standing, s.Inside):
			refused[s] = errors.New("a thread is stuck among the instructions that a jump would cover")
		default:
			if err := p.install(s); err != nil {
				return nil, err
			}
		}
	}
	return refused, nil
}

// vacateCovers steps the threads out of the instructions that jumps are to cover, and returns where they then are.
func (p *process) vacateCovers(all []*target.Splice) (pcs []uint64, err error) {
	for _, t := range p.all() {
		if t.state == parked && t.where != atGroupStop { // it is at a system call, which no jump covers
			continue
		}
		err := t.stepWhile(func() bool {
			return p.breaks[t.pc()] == nil && slices.ContainsFunc(all, func(s *target.Splice) bool { return s.Inside(t.pc()) })
		})
		if err != nil {
			return nil, err
		}
		if t.state == stopped && t.fetch() == nil {
			pcs = append(pcs, t.pc())
		}
	}
	return pcs, nil
}

// obstacle returns what is in the way of a splice's jumps, or nil.
func (p *process) obstacle(s *target.Splice, changeable []target.Mapping) error {
	for _, c := range s.Covers {
		size, now := uint64(c.Len), make([]byte, c.Len)
		for addr := c.Addr; addr < c.Addr+size; addr++ {
			if p.breaks[addr] != nil {
				return errors.New("a breakpoint is among the instructions that a jump would cover")
			}
		}
		if slices.ContainsFunc(changeable, func(m target.Mapping) bool { return m.Range().Overlaps(c.Addr, size) }) {
			return errors.New("the program can rewrite its code")
		}
		if p.readRaw(c.Addr, now) != nil || !bytes.Equal(now, c.Before) {
			return errors.New("the code has been changed since it was loaded")
		}
	}
	return nil
}

// writeSplices writes the code of some, which nothing leads to yet. Those that follow each other in an arena take one write.
func (p *process) writeSplices(all []*target.Splice) error {
	for len(all) > 0 {
		start, n := all[0].At, 1
		for n < len(all) && all[n].At > all[n-1].At && all[n].At-all[n-1].At < target.PageSize {
			n++
		}
		code := make([]byte, all[n-1].At+uint64(all[n-1].Size)-start)
		if err := p.readRaw(start, code); err != nil { // a handler may lie between two
			return err
		}
		for _, s := range all[:n] {
			copy(code[s.At-start:], s.Code)
		}
		if err := p.writeRaw(start, code); err != nil {
			return err
		}
		all = all[n:]
	}
	return nil
}

func (p *process) install(s *target.Splice) error {
	p.journal.describe(spliceCode, s.At, s)
	p.listSplice(s)
	for _, c := range s.Covers {
		p.journal.enter(change{kind: spliceJump, place: place{addr: c.Addr}, before: c.Before[:len(c.After)], after: c.After})
		if err := p.writeRaw(c.Addr, c.After); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) Dissolve(all []*target.Splice, why error) error {
	for _, s := range all {
		if !p.usable() {
			break
		}
		if err := ignoreGone(p.dissolve(s, 0, why)); err != nil {
			return err
		}
	}
	return nil
}

// dissolve takes a splice out of a halted process, and puts traps at its probes, but for one.
// With a reason it tells the host. A splice whose code has been unloaded just goes.
func (p *process) dissolve(s *target.Splice, except uint64, why error) error {
	present := true
	for i := range s.Covers {
		c := &s.Covers[i]
		if !slices.Contains(p.covers[c.Addr/target.PageSize], covered{c, s}) {
			return nil
		}
		for _, page := range pagesOf(c) {
			p.covers[page] = slices.DeleteFunc(p.covers[page], func(o covered) bool { return o.Cover == c })
		}
		jump := p.journal.of(spliceJump)[place{addr: c.Addr}]
		present = present && jump != nil && p.usable() && p.intact(jump)
		if err := p.undo(jump); err != nil {
			return err
		}
	}
	for _, addr := range s.Probes {
		if addr == except || !present {
			continue
		}
		if err := p.Break(addr); err != nil {
			return err
		}
	}
	if why != nil && present {
		p.host.Dissolved(s, why)
	}
	return nil
}

// dissolveRange dissolves the splices that cover any of a range.
func (p *process) dissolveRange(addr, size uint64) error {
	for _, c := range p.coversIn(addr, size) {
		if err := p.dissolve(c.splice, 0, errors.New("a breakpoint or a write has needed the instructions that its jump covered")); err != nil {
			return err
		}
	}
	return nil
}

// unprobe takes away the probe that a splice has at an address, if there is one.
func (p *process) unprobe(addr uint64) error {
	for _, c := range p.coversIn(addr, 1) {
		if slices.Contains(c.splice.Probes, addr) {
			return p.dissolve(c.splice, addr, nil)
		}
	}
	return nil
}

// hideSplices puts the program's own code in what has been read.
func (p *process) hideSplices(addr uint64, data []byte) {
	for _, c := range p.coversIn(addr, uint64(len(data))) {
		if jump := p.journal.of(spliceJump)[place{addr: c.Addr}]; jump != nil {
			jump.hide(addr, data)
		}
	}
}

// rebuildSplices is the guardian's way to learn of them.
func (a *abandoned) rebuildSplices() {
	for _, c := range a.journal.list(sharedMap) {
		a.shared = c.addr
	}
	for _, c := range a.journal.list(handlerCode) {
		if h := new(target.Handler); json.Unmarshal(c.after, h) == nil {
			a.handlers = append(a.handlers, h)
		}
	}
	for _, c := range a.journal.list(spliceCode) {
		if s := new(target.Splice); json.Unmarshal(c.after, s) == nil {
			a.listSplice(s)
		}
	}
	a.sortSplices()
}
