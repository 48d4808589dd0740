package tracing

import "github.com/cqct/cqct/internal/debuginfo/unwind"

// The kinds of packed rule for a frame, which are in its bits 12 to 15. Bits 16 to 31 say where the caller's rbp is, and those above give the frame's size.
const (
	FromSP = iota + 1
	FromBP
	Outermost
	InSignal
	InPLT
)

// PackRule returns a row of x86-64 as the engines that run in a target read it, or 0 if it cannot.
func PackRule(row *unwind.Row) uint64 {
	const bp, sp, pc, pltLength = 6, 7, 16, 11
	kind, cfa, savedBP := uint64(0), row.CFARule, uint64(0)
	if rule, _ := row.Rule(bp); rule.Kind == unwind.AtOffset {
		savedBP = uint64(-rule.Offset) & 0xffff
	}
	switch back, _ := row.Rule(pc); {
	case row.Signal:
		kind = InSignal
	case back.Kind != unwind.AtOffset || back.Offset != -8:
		kind = Outermost
	case cfa.Kind == unwind.FromRegister && cfa.Register == sp:
		kind = FromSP
	case cfa.Kind == unwind.FromRegister && cfa.Register == bp:
		kind = FromBP
	case cfa.Kind == unwind.FromExpr && len(cfa.Expr) == pltLength:
		kind = InPLT
	default:
		return 0
	}
	return uint64(cfa.Offset)<<32 | savedBP<<16 | kind<<12
}
