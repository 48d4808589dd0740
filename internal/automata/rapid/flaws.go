package rapid

import (
	"slices"

	"github.com/cqct/cqct/internal/automata"
)

// A verdict is what the expansions of one statement have shown of its condition.
type verdict struct {
	stmt *Stmt
	held bool // in at least one of them, or may hold
}

// judge notes whether a statement's condition can hold in one of its expansions.
func (w *wiring) judge(s *Stmt, holds bool) {
	if w.rehearsal {
		return
	}
	if w.judged[s] == nil {
		w.judged[s] = &verdict{stmt: s}
		w.verdicts = append(w.verdicts, w.judged[s])
	}
	w.judged[s].held = w.judged[s].held || holds
}

func isReport(s *Stmt) bool { return s.Op == "report" }

// flaws lists the statements that end every thread, and says if the program can never report.
func (w *wiring) flaws(file *File) (all []automata.Flaw) {
	silent := !w.net.CanReport()
	for _, v := range w.verdicts {
		s := v.stmt
		deliberate := s.X.Op == "const"
		// An if that is never taken is the usual way to leave something out, so it is named only if the reports may be in it.
		hidesReport := silent && len(s.Body) > 0 && s.Body[0].Contains(func(s *Stmt) bool { return isReport(s) || s.Op == "call" })
		switch {
		case v.held:
		case s.Op == "expr" && (silent || !deliberate):
			all = append(all, automata.Flaw{Line: s.Line, Column: s.Column, Text: "this line is always false, so no thread gets past it"})
		case hidesReport:
			all = append(all, automata.Flaw{Line: s.Line, Column: s.Column, Text: "this condition is always false, so no thread enters its body"})
		}
	}
	if silent {
		all = append(all, w.silence(file))
	}
	return all
}

// silence says why a program can never report.
func (w *wiring) silence(file *File) automata.Flaw {
	flaw := func(at Pos, why string) automata.Flaw {
		return automata.Flaw{Line: at.Line, Column: at.Column, Text: "this program can never report: " + why, Fatal: true}
	}
	if i := slices.IndexFunc(w.program.Instances, func(in *automata.Instance) bool { return in.Role == automata.Report }); i >= 0 {
		in := w.program.Instances[i]
		return flaw(Pos{in.Line, in.Column}, "no byte leads to this report")
	}
	hasReport := func(m *Macro) bool { return m.Body.Contains(isReport) }
	if hasReport(file.Network) || slices.ContainsFunc(file.Macros, hasReport) {
		return flaw(file.Network.Pos, "the network leads to none of its report statements")
	}
	return flaw(file.Network.Pos, "it has no report statement")
}
