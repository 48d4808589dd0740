package compile

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A locator makes a value of the script out of a variable of the program. It is the debuginfo.Access of a clause.
type locator struct {
	*checker
	at      syntax.Pos
	subject *debuginfo.Variable
}

var (
	errTooLarge = errors.New("too large to be put together from its pieces")
	errFloating = errors.New("computed in floating point, which eBPF lacks; use --engine ptrace")
)

// Register implements debuginfo.Access, as do Address and ThreadBlock.
func (l *locator) Register(n int) (*ir.Expr, error) {
	if n > ir.PC && l.kernel {
		return nil, errors.New("in a vector register, which eBPF cannot read; use --engine ptrace")
	}
	return l.register(l.at, n), nil
}

// Address allows for a module that has no process yet. The site's own address then tells how far it has moved.
func (l *locator) Address(m *debuginfo.Module, addr uint64) *ir.Expr {
	if l.Target != 0 || m != l.site.Module {
		return ir.Bits(addr)
	}
	return add(l.register(l.at, ir.PC), int64(addr-l.site.Addr))
}

func (l *locator) ThreadBlock(m *debuginfo.Module) (*ir.Expr, error) {
	pointer := l.register(l.at, ir.ThreadPointer)
	if l.kernel {
		if m.File.Arch == arch.I386 {
			return nil, errors.New("a thread-local of a 32-bit program, which eBPF cannot find; use --engine ptrace")
		}
		pointer = l.builtIn(l.at, `__in_kernel(__task(), "task_struct")->thread.fsbase`).e
	}
	if l.Env.ThreadBlock != nil {
		return l.Env.ThreadBlock(m, pointer)
	}
	if !isExecutable(m) {
		return nil, errors.New("a library's thread-local, which can be found only in a target; give one with -p, -c or --")
	}
	distance, err := m.BlockDistance()
	return pointer.Plus(-int64(distance)), err
}

func isExecutable(m *debuginfo.Module) bool {
	flags, _ := m.File.DynValue(elf.DT_FLAGS_1) // a static program has none
	return m.File.Type == elf.ET_EXEC || len(flags) > 0 && elf.DynFlag1(flags[0])&elf.DF_1_PIE != 0
}

func (l *locator) lowering() debuginfo.Lowering {
	return debuginfo.Lowering{Access: l, Place: l.site.Place(), AtEntry: l.site.Module != nil && l.site.PC == l.site.Entry}
}

func (l *locator) variable(v *debuginfo.Variable) (val, error) {
	if v.Missing != nil {
		return val{}, v.Missing
	}
	if v.Fixed && v.Type.Kind == ctype.Const {
		return val{t: v.Type.Sub, e: ir.Bits(v.Addr)}, nil
	}
	if err := l.untimely(v); err != nil {
		return val{}, err
	}
	found, err := l.lowering().Variable(v)
	if err != nil {
		return val{}, err
	}
	return l.value(v.Type, l.adopt(found))
}

// untimely returns why a variable has no value at the entry or the return that the site is, or nil.
func (l *locator) untimely(v *debuginfo.Variable) error {
	if v.Member != nil {
		v = v.Member.This
	}
	location := v.Entry.Attr(dwarf.AttrLocation)
	switch {
	case v.Fixed, v.IsThreadLocal(), v.Entry.Inherited(dwarf.AttrConstValue).IsConstant():
	case l.site.Returns && !location.IsList():
		return errors.New("gone when its function returns; keep it at entry in a thread's variable")
	case l.site.Entry != 0 && v.Entry.Tag() == dwarf.TagVariable && location.InFrame():
		return errors.New("not yet set when its function is entered")
	}
	return nil
}

// adopt makes a location the clause's own: its faults get their place in the script, and what the engine cannot run becomes unknown.
func (l *locator) adopt(found ir.Location) ir.Location {
	found = slices.Clone(found)
	for i, p := range found {
		ir.Sequence(p.Address, p.Value).Walk(func(e *ir.Expr) {
			switch e.Op {
			case ir.Peek, ir.Binary:
				e.Note = l.note(l.at, "")
			case ir.Fail:
				e.Note = l.note(l.at, l.subject.Name+l.refusal())
			case ir.Let, ir.Float, ir.FromInt, ir.Truncate, ir.Narrow, ir.Widen:
				if l.kernel {
					found[i] = ir.Piece{Bits: p.Bits, Err: errFloating}
				}
			}
		})
		if p.Pointee != nil {
			found[i].Pointee = &ir.Pointee{Object: l.adopt(p.Pointee.Object), Offset: p.Pointee.Offset}
		}
	}
	return found
}

// refusal says why the code that finds the subject may give up.
func (l *locator) refusal() string {
	if l.subject.IsThreadLocal() {
		return " is not allocated, since the thread has not yet used the thread-local storage of " + l.subject.Module.Name()
	}
	return " is computed from a number that is out of range"
}

// unreadable returns a t whose every use is a fault.
func (l *locator) unreadable(t *ctype.Type, why error) val {
	if l.subject.Missing == nil {
		why = fmt.Errorf("%s is %w", l.subject.Name, why)
	}
	return val{t: t, mem: true, e: l.fault(l.at, ir.Unknown, ir.Int(0), why.Error())}
}

// value returns the t that starts at a location.
func (l *locator) value(t *ctype.Type, at ir.Location) (val, error) {
	if address := at.Address(); address != nil {
		return val{t: t, e: address, mem: true}, nil
	}
	size, err := t.Sizeof()
	if t.Kind == ctype.Bitfield {
		size, err = int64(t.Pos+t.Width+7)/8, nil
	}
	if err != nil {
		return val{}, errors.Join(at.Err(), err)
	}
	at = at.Part(0, size)
	anyKnown := slices.ContainsFunc(at, func(p ir.Piece) bool { return p.Err == nil || p.Pointee != nil })
	switch {
	case at.Pointee() != nil && isPointer(t):
		out := l.unreadable(t, at.Err())
		out.pointee = l.pointee(at.Pointee())
		return out, nil
	case at.Err() != nil && anyKnown && t.Strip().IsAggregate():
		return l.partial(t, at), nil
	case at.Err() != nil:
		return val{}, at.Err()
	case len(at) == 1 && at[0].Start() != nil:
		return val{t: t, e: at[0].Start(), mem: true}, nil
	case isScalar(t) && t.Kind != ctype.Bitfield:
		return val{t: t, e: wrap(l.word(at), t)}, nil
	case size > maxObject-8:
		return val{}, errTooLarge
	}
	return val{t: t, e: l.gather(at, size), mem: true}, nil
}

// word reads a location of at most 64 bits, all of which are known.
func (l *locator) word(at ir.Location) *ir.Expr {
	e, _ := at.Load()
	return l.adopt(ir.InValue(e, 64))[0].Value
}

// gather returns the address of a copy of an object that is in pieces.
func (l *locator) gather(at ir.Location, size int64) *ir.Expr {
	room := l.temporary(l.at, ctype.ArrayOf(l.model.Bases[ctype.Char], size+8))
	var steps []*ir.Expr
	for offset := int64(0); offset < size; {
		rest, to := at.Part(offset, size-offset), add(room.e, offset)
		length := rest[0].Bits / 8
		if from := rest[0].Start(); from != nil && length > 8 {
			steps = append(steps, l.op(l.at, tracing.Copy, length, to, from, ir.Int(length)))
		} else {
			length = min(size-offset, 8)
			steps = append(steps, l.op(l.at, ir.Poke, 8, to, l.word(rest.Part(0, length))))
		}
		offset += length
	}
	return ir.Sequence(append(steps, room.e)...)
}

// partial returns an aggregate of which only some pieces can be read.
func (l *locator) partial(t *ctype.Type, at ir.Location) val {
	out := l.unreadable(t, fmt.Errorf("partly %w", at.Err()))
	out.members = func(f ctype.Field) val {
		member, err := l.value(f.Type, at.From(f.Off))
		if err != nil {
			return l.unreadable(f.Type, err)
		}
		return member
	}
	return out
}

// pointee returns the address of what an implicit pointer points at, or of a copy. It is nil if that cannot be read.
func (l *locator) pointee(p *ir.Pointee) *ir.Expr {
	if address := p.Object.Address(); address != nil {
		return add(address, p.Offset)
	}
	size := p.Object.Bits() / 8
	if p.Object.Err() != nil || size == 0 || size > maxObject-8 {
		return nil
	}
	return add(l.gather(p.Object, size), p.Offset)
}
