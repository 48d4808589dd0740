package unwind

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// A Row says how to find the caller's registers at one pc.
type Row struct {
	// Signal marks the trampoline that a signal handler returns to: its caller
	// was interrupted, and did not make a call.
	Signal bool

	// Switches marks a frame that has moved to another stack.
	Switches bool

	signed       bool // the return address has a signature in its top bits
	leavesKernel bool // the caller may be a process, whose frames are not the kernel's

	CFARule      Rule
	returnColumn int
	rules        map[int]Rule
}

// A Rule finds one value.
type Rule struct {
	Kind     RuleKind
	Register int
	Offset   int64
	Expr     []byte
}

// A RuleKind says how a Rule works.
type RuleKind uint8

// The kinds of Rule. The CFA's is FromRegister, with an offset, or FromExpr.
const (
	Undefined RuleKind = iota
	Same
	AtOffset // in memory, at an offset from the CFA
	IsOffset // the CFA plus an offset
	FromRegister
	AtExpr
	FromExpr
)

// ErrNoInfo is the error for code that has no call-frame information.
var ErrNoInfo = errors.New("no call-frame information")

// Row returns the row at pc, an address before relocation.
func (t *Table) Row(pc uint64) (*Row, error) {
	if row := t.rows[pc]; row != nil {
		return row, nil
	} else if t.orc != nil {
		return t.orcRow(pc)
	}
	return t.dwarfRow(pc)
}

func (t *Table) dwarfRow(pc uint64) (*Row, error) {
	s, f, ok := t.find(pc)
	if !ok {
		return nil, ErrNoInfo
	}
	x, err := s.begin(f)
	if err = cmp.Or(err, x.run(f.program, pc)); err != nil {
		return nil, err
	}
	t.rows[pc] = new(x.row)
	return t.rows[pc], nil
}

// Columns from maxColumn up are of no register that we unwind, and share a rule. Compilers remember a row or two at a time.
const maxColumn, maxRemembered = 255, 64

// An executor runs the program of an entry up to a pc.
type executor struct {
	*section
	cie     *cie
	loc     uint64
	row     Row
	initial map[int]Rule
	saved   []Row
	rest    []byte // of the program, after a run
}

// begin returns the executor of an entry, having run the instructions of its CIE.
func (s *section) begin(f fde) (*executor, error) {
	x := &executor{section: s, cie: f.cie, loc: f.Low, row: Row{Signal: f.cie.signal, returnColumn: f.cie.returnColumn, rules: map[int]Rule{}}}
	err := x.run(f.cie.initial, f.Low)
	x.initial, x.rest = maps.Clone(x.row.rules), f.program
	return x, err
}

func (x *executor) run(program []byte, pc uint64) error {
	const advance, offset, restore = 1, 2, 3
	r := dwarf.Reader{Data: program, Big: x.big}
	for r.More() && x.loc <= pc {
		switch op := r.Byte(); op >> 6 {
		case advance:
			x.loc += uint64(op&0x3f) * x.cie.codeAlign
		case offset:
			x.row.rules[int(op&0x3f)] = Rule{Kind: AtOffset, Offset: int64(r.ULEB()) * x.cie.dataAlign}
		case restore:
			x.restore(int(op & 0x3f))
		default:
			if !x.state(op, &r) && !x.register(op, &r) {
				return fmt.Errorf("the call-frame information has the unknown operation %#x", op)
			} else if len(x.saved) > maxRemembered {
				return errors.New("the call-frame information remembers rows without end")
			}
		}
	}
	if x.rest = program[min(r.Pos, len(program)):]; r.Bad {
		return errors.New("the call-frame information is truncated")
	}
	return nil
}

func (x *executor) restore(n int) {
	if rule, ok := x.initial[n]; ok {
		x.row.rules[n] = rule
	} else {
		delete(x.row.rules, n)
	}
}

// state carries out the operations on the location, the CFA and the row as a whole.
func (x *executor) state(op byte, r *dwarf.Reader) bool {
	const nop, setLoc, advance1, advance2, advance4, remember, recall = 0, 1, 2, 3, 4, 0xa, 0xb
	const defCFA, defRegister, defOffset, defExpr, defCFASigned, defOffsetSigned, argsSize = 0xc, 0xd, 0xe, 0xf, 0x12, 0x13, 0x2e
	const negateSigning = 0x2d
	switch cfa := &x.row.CFARule; op {
	case nop:
	case setLoc:
		x.loc = x.pointer(r, x.cie.encoding, 0)
	case advance1, advance2, advance4:
		x.loc += r.Uint(1<<(op-advance1)) * x.cie.codeAlign
	case remember:
		x.saved = append(x.saved, x.row)
		x.row.rules = maps.Clone(x.row.rules)
	case recall:
		if last := len(x.saved) - 1; last >= 0 {
			x.row, x.saved = x.saved[last], x.saved[:last]
		}
	case defCFA:
		*cfa = Rule{Kind: FromRegister, Register: int(r.ULEB()), Offset: int64(r.ULEB())}
	case defCFASigned:
		*cfa = Rule{Kind: FromRegister, Register: int(r.ULEB()), Offset: r.SLEB() * x.cie.dataAlign}
	case defRegister:
		cfa.Kind, cfa.Register = FromRegister, int(r.ULEB())
	case defOffset:
		cfa.Offset = int64(r.ULEB())
	case defOffsetSigned:
		cfa.Offset = r.SLEB() * x.cie.dataAlign
	case defExpr:
		cfa.Kind, cfa.Expr = FromExpr, r.Bytes(r.ULEB())
	case negateSigning:
		x.row.signed = !x.row.signed
	case argsSize:
		r.ULEB()
	default:
		return false
	}
	return true
}

// register carries out the operations on one register's rule.
func (x *executor) register(op byte, r *dwarf.Reader) bool {
	const offset, restore, undefined, same, register, expr = 5, 6, 7, 8, 9, 0x10
	const offsetSigned, valOffset, valOffsetSigned, valExpr = 0x11, 0x14, 0x15, 0x16
	n := int(min(r.ULEB(), maxColumn))
	var rule Rule
	switch op {
	case restore:
		x.restore(n)
		return true
	case undefined:
	case same:
		rule.Kind = Same
	case offset:
		rule = Rule{Kind: AtOffset, Offset: int64(r.ULEB()) * x.cie.dataAlign}
	case offsetSigned:
		rule = Rule{Kind: AtOffset, Offset: r.SLEB() * x.cie.dataAlign}
	case valOffset:
		rule = Rule{Kind: IsOffset, Offset: int64(r.ULEB()) * x.cie.dataAlign}
	case valOffsetSigned:
		rule = Rule{Kind: IsOffset, Offset: r.SLEB() * x.cie.dataAlign}
	case register:
		rule = Rule{Kind: FromRegister, Register: int(r.ULEB())}
	case expr:
		rule = Rule{Kind: AtExpr, Expr: r.Bytes(r.ULEB())}
	case valExpr:
		rule = Rule{Kind: FromExpr, Expr: r.Bytes(r.ULEB())}
	default:
		return false
	}
	x.row.rules[n] = rule
	return true
}
