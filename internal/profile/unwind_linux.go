package profile

import (
	"errors"
	"slices"
	"sort"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/debuginfo/unwind"
	"github.com/cqct/cqct/internal/target"
)

// copied is a frame in a sample's copy of the stack. Call-frame information asks it for registers and memory alone.
type copied struct {
	target.Bytes
	arch *arch.Arch
	regs *arch.Regs
	bias uint64
}

var errNotSampled = errors.New("a sample does not have that")

func (c *copied) Arch() *arch.Arch                            { return c.arch }
func (c *copied) Bias() uint64                                { return c.bias }
func (*copied) CFA() (uint64, error)                          { return 0, errNotSampled }
func (*copied) FrameBase() (uint64, error)                    { return 0, errNotSampled }
func (*copied) ThreadLocal(uint64) (uint64, error)            { return 0, errNotSampled }
func (*copied) EntryValue(int, dwarf.Entry) (uint64, error)   { return 0, errNotSampled }
func (*copied) Locate(dwarf.Entry) (_ []dwarf.Piece, _ error) { return nil, errNotSampled }

func (c *copied) Register(n int) ([]byte, error) {
	v, ok := c.regs.Get(n)
	if !ok {
		return nil, errNotSampled
	}
	p := make([]byte, c.arch.ABI.Ptr)
	ctype.PutUint(p, v, false)
	return p, nil
}

// unwind pushes the frames of a sample.
func (r *recorder) unwind(p *process, c *copied) {
	a, interrupted := c.arch, true
	for depth := 0; depth <= len(c.Data); depth++ {
		pc := c.regs.Values[a.PC]
		if i := sort.Search(len(r.gates), func(i int) bool { return r.gates[i][1] > pc }); i < len(r.gates) && pc >= r.gates[i][0] {
			r.push(locationKey{label: counting})
			return
		} else if !interrupted {
			pc-- // the call may be the last instruction of its function
		}
		row := r.rowAt(p, c, pc, interrupted)
		if row == nil {
			break
		}
		cfa, err := row.CFA(c, c.regs)
		if err != nil || cfa <= c.regs.Values[a.SP] && !interrupted && !row.Signal {
			break
		}
		caller, err := row.Caller(c, c.regs, cfa)
		if errors.Is(err, unwind.ErrOutermost) || err == nil && caller.Values[a.PC] == 0 {
			return
		} else if err != nil {
			break
		}
		// After an epilogue's pop the rule still points below the stack pointer, where the copy does not reach.
		for n := 0; interrupted && n < a.PC; n++ {
			if rule, ok := row.Rule(n); ok && rule.Kind == unwind.AtOffset && cfa+uint64(rule.Offset) < c.Base {
				caller.Set(n, c.regs.Values[n])
			}
		}
		c.regs, interrupted = caller, row.Signal
	}
	r.push(locationKey{label: truncated})
}

// goRoots is the functions of Go's runtime that start a thread, or switch to the thread's own stack. Their call-frame information does not say so.
var goRoots = []string{"rt0_go", "mstart", "clone", "mcall", "morestack", "systemstack"}

func startsGoStack(m *debuginfo.Module, addr uint64) bool {
	if m.File.Section(".go.buildinfo") == nil || m.SymbolAt(addr) == nil {
		return false
	}
	name, ok := strings.CutPrefix(strings.TrimSuffix(m.SymbolAt(addr).Name, ".abi0"), "runtime.")
	return ok && slices.Contains(goRoots, name)
}

// rowAt pushes the location of a pc, and returns the rule for its caller, or nil.
func (r *recorder) rowAt(p *process, c *copied, pc uint64, interrupted bool) *unwind.Row {
	g := p.regionAt(pc)
	if g == nil {
		return nil
	}
	if r.load(p, g); g.module != nil {
		l := r.push(locationKey{module: g.module, addr: pc - g.bias})
		if c.bias = g.bias; l.row == nil && startsGoStack(g.module, l.addr) {
			l.row = unwind.Outermost(c.arch)
		} else if l.row == nil {
			l.row, _ = g.module.Frames().Row(l.addr) // the stack is then marked as truncated
		}
		if l.row == nil && l.addr-g.module.File.Entry < 64 {
			return unwind.Outermost(c.arch) // the dynamic linker's entry has no rule
		} else if l.row == nil && c.arch.Link == 0 { // Go, or assembly, may keep a frame pointer
			l.row = r.generated(p, c.arch).Row(pc, c.regs, c, interrupted)
		}
		return l.row
	}
	l := r.push(locationKey{process: p, addr: pc})
	if l.row == nil {
		code := r.generated(p, c.arch)
		if l.row = code.Row(pc, c.regs, c, interrupted); l.place == nil {
			l.place = code.PlaceAt(pc)
		}
	}
	return l.row
}
