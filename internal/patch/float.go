package patch

import (
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/term"
)

var floatOperations = map[ctype.Op]string{ctype.Add: "\xf2\x0f\x58", ctype.Sub: "\xf2\x0f\x5c", ctype.Mul: "\xf2\x0f\x59", ctype.Div: "\xf2\x0f\x5e"}

// float computes a term in the low word of xmm0. That and mxcsr are given back afterwards, so
// the program's rounding mode has no say, and it gets no exception or flag from us.
func (a *assembler) float(t *term.Term) {
	const (
		loadLow, storeLow                  = "\x0f\x12", "\x0f\x13" // movlps
		control, loadControl, storeControl = "\x0f\xae", 2, 3       // ldmxcsr, stmxcsr
		defaultControl                     = 0x1f80
		widen                              = "\xf3\x0f\x5a\xc0" // cvtss2sd %xmm0,%xmm0
	)
	if t.Kind == term.Float {
		a.operands(t.A, t.B)
	} else {
		a.value(t.A)
	}
	a.onSlot(storeLow, 0, vectorSlot)
	a.onSlot(control, storeControl, controlSlot)
	from := len(a.code)
	a.constant(rdx, defaultControl)
	a.slot(store, rdx, operandSlot)
	a.onSlot(control, loadControl, operandSlot)
	a.slot(store, rax, operandSlot)
	a.onSlot(loadLow, 0, operandSlot)
	switch {
	case t.Kind == term.Float:
		a.slot(store, rcx, operandSlot)
		a.onSlot(floatOperations[t.Op], 0, operandSlot)
	case t.Kind == term.Single:
		a.emit("\xf2\x0f\x5a\xc0" + widen) // cvtsd2ss %xmm0,%xmm0
	case t.Kind == term.FromInt && t.Rep == ctype.F32:
		a.emit("\xf3\x48\x0f\x2a\xc0" + widen) // cvtsi2ss %rax,%xmm0
	case t.Kind == term.FromInt:
		a.emit("\xf2\x48\x0f\x2a\xc0") // cvtsi2sd %rax,%xmm0
	}
	if t.Kind == term.Truncate {
		a.emit("\xf2\x48\x0f\x2c\xc0") // cvttsd2si %xmm0,%rax
	} else {
		a.emit("\x66\x48\x0f\x7e\xc0") // movq %xmm0,%rax
	}
	a.onSlot(control, loadControl, controlSlot)
	a.onSlot(loadLow, 0, vectorSlot)
	a.lent = append(a.lent, [2]int{from, len(a.code)})
}
