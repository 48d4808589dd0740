package play

import (
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
)

// A Divergence says that a replay has left the path that was recorded.
type Divergence struct{ Did, Expected string }

func (d *Divergence) Error() string {
	return fmt.Sprintf("the replay diverged from the recording: the program %s where it had %s", d.Did, d.Expected)
}

func (p *Player) diverged(did string) error {
	for _, g := range p.goals {
		if p.ahead(g) && g.differs != 0 && !p.Altered {
			return p.missed(g)
		}
	}
	if r, err := agent.Decode(p.packed[p.taken:]); err == nil && r.Number != agent.NoCall {
		return &Divergence{did, "called " + syscalls.Name(r.Number)}
	}
	if e := p.next(); e != nil {
		return &Divergence{did, e.String()}
	}
	return &Divergence{did, "done no more"}
}

// missed returns the error of a replay that has gone past a goal.
func (p *Player) missed(g *Goal) error {
	if g.differs != 0 {
		return &Divergence{"had another value in " + p.describe(g.differs), fmt.Sprintf("stopped, at %#x", g.At.PC)}
	}
	return &Divergence{"went on", fmt.Sprintf("stopped, at %#x", g.At.PC)}
}

// Compare fails unless the replay's registers and memory are those of a checkpoint. One that has no image is compared as far as it can be.
func (p *Player) Compare(c *log.Checkpoint) error {
	p.follow()
	if p.pos != c.Pos || p.taken != c.Taken {
		return p.diverged("was stopped")
	}
	if c.Image == nil || p.Altered {
		return nil
	}
	if err := p.compareRegisters(c); err != nil {
		return err
	}
	words, err := p.differences(c, 1)
	if err != nil || len(words) == 0 {
		return err
	}
	addr := words[0]
	return &Divergence{fmt.Sprintf("had %#x in %s", word(p.replica, addr), p.describe(addr)), fmt.Sprintf("%#x", word(c.Image, addr))}
}

func (p *Player) compareRegisters(c *log.Checkpoint) error {
	for _, want := range c.Tasks {
		t := p.tasks[want.ID]
		if t == nil {
			return &Divergence{"had no such thread", fmt.Sprint("thread ", want.ID)}
		}
		regs, err := t.Regs()
		if err != nil {
			return err
		}
		for n, v := range want.Context.Values[:log.General] {
			// The kernel changes these on the way into a system call, and into making it again.
			inFlux := n == log.RAX || n == log.RIP || n == log.RCX || n == log.R11
			mayDiffer := inFlux && (c.At.Kind == log.Immediately || want.ID != c.Current)
			if regs.Values[n] != v && !mayDiffer {
				name := arch.AMD64.Numbered(n).Name
				return &Divergence{fmt.Sprintf("had %#x in register %s of thread %d", regs.Values[n], name, want.ID), fmt.Sprintf("%#x", v)}
			}
		}
	}
	return nil
}

// differences returns up to limit words in which the replay's memory is not a checkpoint's.
func (p *Player) differences(c *log.Checkpoint, limit int) ([]uint64, error) {
	skip := c.Unsettled()
	for _, t := range p.tasks {
		skip = append(skip, t.unsettled...)
	}
	skip = append(skip, p.deadStack(c)...)
	return c.Image.Differences(p.replica, skip, limit)
}

// deadStack returns the part of the main stack that is below its red zone, where a function that the user called may have left anything.
func (p *Player) deadStack(c *log.Checkpoint) []target.Range {
	maps, _ := p.replica.Mappings() // if it has been killed, comparing fails too
	i := slices.IndexFunc(maps, func(m target.Mapping) bool { return m.Path == "[stack]" })
	if i < 0 {
		return nil
	}
	const room = 1 << 30 // it may have grown further in the other
	for _, t := range c.Tasks {
		if sp := t.Context.Values[log.RSP]; maps[i].Range().Overlaps(sp, 1) && !t.Context.Guest {
			top := (sp - uint64(arch.AMD64.RedZone)) &^ 7
			low := top - min(top, room)
			if i > 0 {
				low = max(low, maps[i-1].End)
			}
			return []target.Range{{Addr: low, Size: top - low}}
		}
	}
	return nil
}

// describe names the word at an address.
func (p *Player) describe(addr uint64) string {
	if m := p.t.Program.ModuleAt(addr); m != nil {
		if s := m.SymbolAt(addr); s != nil {
			return fmt.Sprintf("%s (at %#x)", s.Name, addr)
		}
	}
	maps, _ := p.replica.Mappings() // without them the address will do
	for _, m := range maps {
		if m.Range().Overlaps(addr, 1) && m.Path != "" {
			return fmt.Sprintf("the word at %#x (%s)", addr, m.Path)
		}
	}
	return fmt.Sprintf("the word at %#x", addr)
}
