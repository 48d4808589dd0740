package past

import (
	"slices"

	"github.com/cqct/cqct/internal/code/steplog"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A summary is what is kept of a log that has been dropped. It answers most questions with no replay.
type summary struct {
	*steplog.Digest
	notes []*Note
}

// maxLoaded bounds the words of the logs that are kept. Memory that is new to the process costs more than to make a log again.
const maxLoaded = 8 << 20

// use notes that a segment's log is wanted, and drops those that have been idle longest.
func (p *Past) use(s *segment) {
	if n := len(p.loaded); n > 0 && p.loaded[n-1] == s {
		return
	}
	p.loaded = append(slices.DeleteFunc(p.loaded, func(o *segment) bool { return o == s }), s)
	total := 0
	for _, o := range p.loaded {
		total += cap(o.words)
	}
	for ; total > maxLoaded && len(p.loaded) > 2; p.loaded = p.loaded[1:] {
		idle := p.loaded[0]
		if idle.summary == nil {
			p.index(idle)
			idle.summary = &summary{p.cache.Digest(idle.words), idle.notes}
		}
		total -= cap(idle.words)
		p.spare, idle.words = append(p.spare, idle.words[:0]), nil
	}
}

// mayBe reports whether the answer to a question may be yes, in the segment that has the summary.
func (m *summary) mayBe(s *segment, q question) bool {
	switch q.kind {
	case written:
		return m.MayWrite(q.addr) || slices.ContainsFunc(m.notes, func(n *Note) bool { return n.Writes(target.Range{Addr: q.addr, Size: 8}) })
	case freed:
		return slices.ContainsFunc(s.calls.made, func(c *Call) bool { return c.Released == q.addr })
	}
	changes := func(in *steplog.Instruction) bool { return q.function.changesAt(in.PC, q.registers) }
	return slices.ContainsFunc(m.notes, func(n *Note) bool { return n.Thread == q.thread && (n.Changes&q.registers != 0 || n.Kind == log.Birth) }) ||
		slices.ContainsFunc(m.Blocks, func(b *steplog.Block) bool { return slices.ContainsFunc(b.Instructions, changes) })
}
