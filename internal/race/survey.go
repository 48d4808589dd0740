package race

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A survey finds the instructions that touch shared memory, by sampling. Once the program has threads, each function of the user's gets a
// trap. When that is reached, each of its instructions that touches memory gets one, for the first few times that each thread runs it.
type survey struct {
	probes  []*probe
	spent   []*probe // whose traps have gone
	readers map[*debuginfo.Module]*reader
	read    map[function]bool
	stops   int

	last  *thread
	turns map[*thread]int

	words   map[uint64]*word
	mutexes []uint64       // that have been locked, the latest first
	checked []target.Range // that the invariant has read
}

// A function is one in a process.
type function struct {
	module *debuginfo.Module
	symbol *objfile.Symbol
}

// A probe is an instruction that is being sampled.
type probe struct {
	*instruction
	function
	target  *control.Target
	execs   int
	samples []touch
	exposed bool // it has run with no mutex held; or if it locks one, with another held
	busy    bool // it has used up its samples
}

// A word is what is known of eight bytes.
type word struct {
	first           *thread
	shared, written bool
}

// An instruction is sampled so often in each of a thread's first turns. The survey ends after so many stops.
const samplesATurn, sampledTurns, maxSurveyStops = 6, 3, 150_000

func newSurvey() *survey {
	return &survey{readers: map[*debuginfo.Module]*reader{}, read: map[function]bool{}, turns: map[*thread]int{}, words: map[uint64]*word{}}
}

// tend is called when a thread is about to run, with the modules that are new.
func (s *survey) tend(t *control.Target, added []*debuginfo.Module, th *thread) error {
	if th != s.last {
		s.last = th
		s.turns[th]++
		if err := s.sampleAgain(t); err != nil {
			return err
		}
	}
	for _, m := range added {
		if err := s.addModule(t, m); err != nil {
			return err
		}
	}
	return nil
}

func (s *survey) sampleAgain(t *control.Target) (err error) {
	if s.turns[s.last] > sampledTurns || s.stops > maxSurveyStops {
		return nil
	}
	spent := s.spent
	s.spent = nil
	for _, p := range spent {
		if p.target != t {
			s.spent = append(s.spent, p)
		} else if p.execs == t.Execs() && slices.Contains(t.Program.Modules(), p.module) {
			err = errors.Join(err, s.sample(p))
		}
	}
	return err
}

func (s *survey) addModule(t *control.Target, m *debuginfo.Module) error {
	const depth = 64
	r := newReader(m)
	s.readers[m] = r
	for _, thread := range t.Process.Threads() { // the functions that have been entered already
		top, err := t.Top(thread)
		if err != nil {
			continue
		}
		frames, _ := top.Stack(depth) // as far as it can be unwound
		for _, f := range frames {
			if f.Module != m {
				continue
			}
			if _, err := s.addFunction(t, r, f.PC()); err != nil {
				return err
			}
		}
	}
	file, trapped := m.File, map[uint64]bool{}
	if !file.Has(".symtab") && m.DebugFile() != nil {
		file = m.DebugFile()
	}
	for _, symbol := range file.Symbols() {
		if symbol.IsFunc() && symbol.Size != 0 && m.File.IsCode(symbol.Addr) && !trapped[symbol.Addr] {
			trapped[symbol.Addr] = true
			if err := s.awaitFunction(t, r, symbol.Addr+m.Bias); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *survey) awaitFunction(t *control.Target, r *reader, entry uint64) (err error) {
	var trap *control.Breakpoint
	trap, err = t.When(entry, nil, func(f *control.Frame) error {
		if inPast(t) {
			return trap.Remove()
		}
		added, err := s.addFunction(t, r, entry)
		if len(added) > 0 && added[0].pc == entry {
			s.note(added[0], f.Thread)
		}
		return errors.Join(err, trap.Remove())
	})
	return err
}

// inPast reports whether a replay has the process's place, as when a check looks back.
func inPast(t *control.Target) bool { return t.Tape() == nil || t.Tape().InPast() }

// addFunction starts to sample the one around an address, unless it has, and returns its probes.
func (s *survey) addFunction(t *control.Target, r *reader, addr uint64) (added []*probe, err error) {
	f := function{r.Module, r.function(addr)}
	if f.symbol == nil || s.read[f] || s.stops > maxSurveyStops {
		return nil, nil
	}
	s.read[f] = true
	for _, in := range r.instructions(f.symbol) {
		p := &probe{instruction: in, function: f, target: t, execs: t.Execs()}
		added = append(added, p)
		if err := s.sample(p); err != nil {
			return nil, err
		}
	}
	s.probes = append(s.probes, added...)
	return added, nil
}

func (s *survey) sample(p *probe) (err error) {
	var trap *control.Breakpoint
	left := samplesATurn
	trap, err = p.target.When(p.pc, nil, func(f *control.Frame) error {
		left--
		if !inPast(p.target) {
			s.note(p, f.Thread)
		}
		if left > 0 && s.stops <= maxSurveyStops && !inPast(p.target) {
			return nil
		}
		s.spent, p.busy = append(s.spent, p), true
		return trap.Remove()
	})
	return err
}

func (s *survey) note(p *probe, thread target.Thread) {
	s.stops++
	if !p.exposed && !p.atomic && (p.call != usesCall || p.locks) {
		p.exposed = s.holdsMutex(p.target, thread) == p.locks
	}
	for _, access := range p.touches(p.target, thread) {
		if p.locks {
			s.noteMutex(access.Addr)
		}
		if !slices.Contains(p.samples, access) {
			p.samples = append(p.samples, access)
		}
		for addr := access.Addr &^ 7; addr-access.Addr&^7 < access.Addr&7+access.Size; addr += 8 {
			w := s.words[addr]
			if w == nil {
				w = &word{first: s.last}
				s.words[addr] = w
			}
			w.shared, w.written = w.shared || w.first != s.last, w.written || access.writes
		}
	}
}

func (s *survey) noteMutex(addr uint64) {
	const kept = 8
	s.mutexes = slices.Insert(slices.DeleteFunc(s.mutexes, func(known uint64) bool { return known == addr }), 0, addr)
	s.mutexes = s.mutexes[:min(len(s.mutexes), kept)]
}

// holdsMutex reports whether a thread owns one of those. It is only a hint at where to switch, so it may be wrong.
func (s *survey) holdsMutex(t *control.Target, thread target.Thread) bool {
	const ownerAt = 8 // in glibc's
	var owner [4]byte
	return slices.ContainsFunc(s.mutexes, func(addr uint64) bool {
		return t.Process.Read(addr+ownerAt, owner[:]) == nil && int(binary.LittleEndian.Uint32(owner[:])) == thread.ID()
	})
}

// matters reports whether an access is to memory that one thread has written and another has touched, or that the invariant reads.
func (s *survey) matters(access touch) bool {
	for addr := access.Addr &^ 7; addr-access.Addr&^7 < access.Addr&7+access.Size; addr += 8 {
		if w := s.words[addr]; w.shared && w.written {
			return true
		}
	}
	return slices.ContainsFunc(s.checked, func(r target.Range) bool { return r.Overlaps(access.Addr, access.Size) })
}

// A site is an instruction before which threads are switched, in any run.
type site struct {
	module  string // its name
	offset  uint64
	shared  bool // it was seen to touch shared memory, and is not just in a function that did
	rare    bool // it was run only a few times
	exposed bool // as a probe is
	locks   bool
}

// A siteMap is what a survey has found: the sites of each module, in order.
type siteMap map[string][]site

// conclude takes every instruction of each function that has touched shared memory. Samples miss much of the heap, and paths that only a race takes.
func (s *survey) conclude() *siteMap {
	shared, involved := map[*probe]bool{}, map[function]bool{}
	for _, p := range s.probes {
		if slices.ContainsFunc(p.samples, s.matters) {
			shared[p], involved[p.function] = true, true
		}
	}
	found := map[site]site{} // several processes may have one
	for _, p := range s.probes {
		if at := (site{module: p.module.Name(), offset: p.pc - p.module.Bias}); involved[p.function] {
			other, seen := found[at]
			found[at] = site{at.module, at.offset, other.shared || shared[p], !p.busy && (other.rare || !seen), other.exposed || p.exposed, p.locks}
		}
	}
	sites := siteMap{}
	for _, at := range slices.SortedFunc(maps.Keys(found), func(a, b site) int { return cmp.Compare(a.offset, b.offset) }) {
		sites[at.module] = append(sites[at.module], found[at])
	}
	return &sites
}

func (m *siteMap) count() (n int) {
	for _, sites := range *m {
		n += len(sites)
	}
	return n
}

// spotsIn returns the sites of some modules of a process. One that is no longer such an instruction is left out: the name may be another file's.
func (m *siteMap) spotsIn(modules []*debuginfo.Module) (spots []*spot) {
	for _, module := range modules {
		sites := (*m)[module.Name()]
		if sites == nil {
			continue
		}
		r, known := newReader(module), map[uint64]*instruction{}
		for _, s := range sites {
			pc := s.offset + module.Bias
			if f := r.function(pc); known[pc] == nil && f != nil {
				for _, in := range r.instructions(f) {
					known[in.pc] = in
				}
			}
			if known[pc] != nil {
				spots = append(spots, &spot{site: s, instruction: known[pc]})
			}
		}
	}
	return spots
}
