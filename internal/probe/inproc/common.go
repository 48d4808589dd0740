package inproc

import (
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// The script's globals and arrays are common to all processes. They lie in the first arena for as long as only that
// arena's process uses them. When a second does, they move to memory that none can reach, and all work on them is by traps.

var errCommon = errors.New("the script's global variables serve more than one process; -x trustchildren shares them")

// usesVariables reports whether a body works on any that are common.
func (e *Engine) usesVariables(b *tracing.Body) bool {
	uses, known := e.uses[b]
	if !known {
		uses = e.pointed || has(do(b.Code, b.After), e.isCommon)
		e.uses[b] = uses
	}
	return uses
}

// isCommon is false for the reserved words that Reconcile looks after.
func (e *Engine) isCommon(code expr) bool {
	v := tracing.VarOf(code)
	if v == nil {
		return e.isGlobalAddress(code)
	}
	return v.Scope == tracing.Table || v.Scope == tracing.Global && (v.Offset >= tracing.Reserved || v.Offset == tracing.Serial)
}

// isGlobalAddress is false for those of zeros, which every arena has.
func (e *Engine) isGlobalAddress(code expr) bool {
	return code.IsInt() && code.N>>regionShift == tracing.Globals>>regionShift && !slices.Contains(e.Program.Zeros, code.N)
}

// hasVariables reports whether the process's arena has them.
func (h *host) hasVariables() bool { return h.arena == h.first && !h.withdrawn }

// Admit must come before the tracer runs some bodies for a process. It may change Globals.
func (e *Engine) Admit(t *control.Target, bodies []*tracing.Body) error {
	if e.withdrawn || e.Trusting {
		return nil
	}
	for _, b := range bodies {
		if !e.usesVariables(b) {
			continue
		}
		h := e.hostOf(t)
		if e.holder == nil {
			e.holder = h
		}
		if e.holder != h || h.exposed {
			return e.withdraw()
		}
	}
	return nil
}

// withdraw takes the variables out of the first arena.
func (e *Engine) withdraw() error {
	if h := e.holder; h.common != nil {
		if err := h.target.Dissolve(h.common, errCommon); err != nil {
			return err
		}
		h.common = nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	copied, err := copyMemory(e.first.file, e.seatsAt)
	if err != nil {
		return err
	}
	for loss := range tracing.Losses { // from now on those of the arena are added to ours
		at := atGlobals + loss.Counter()
		copied.word(at).Store(e.first.memory.word(at).Swap(0))
	}
	copied.word(atCellDrops).Store(e.first.memory.word(atCellDrops).Swap(0))
	e.variables, e.Globals, e.withdrawn = copied, copied[atGlobals:][:e.GlobalSize], true
	return nil
}
