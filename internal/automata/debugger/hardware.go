package debugger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/format"
)

// breakSuffix marks the id of an element that reports both for the program and for a breakpoint.
const breakSuffix = "_break"

// MachineB returns a copy of a program's network in which the elements of some breakpoints also report,
// for hardware that can do nothing else.
func MachineB(p *automata.Program, places []string) (*automata.Network, error) {
	net := p.Net.Clone()
	for _, where := range places {
		b, err := locate(p, where)
		if err != nil {
			return nil, err
		}
		for _, counted := range b.instances {
			if counted {
				return nil, fmt.Errorf("%s: a report cannot depend on a counter's value; leave it out of the condition", b.Where)
			}
		}
		for i := range b.elements.All() {
			e := &net.Elements[i]
			if e.Report && e.ReportLast && b.Line == 0 && b.Where != "report" {
				return nil, fmt.Errorf("%s reports only at the end of the input, so it cannot also report whenever it is high", b.Where)
			}
			if e.Report, e.Code = true, "break"; p.Net.Elements[i].Report {
				e.ID, e.Code = p.Net.Elements[i].ID+breakSuffix, p.Net.Elements[i].Code
			}
		}
	}
	return net, nil
}

// BreakAtReports sets a breakpoint wherever a run of machine B reported for one. The file has lines of
// "OFFSET ID", or VASim's "OFFSET : ID : CODE". It also returns how many reports were the program's own.
func (s *Session) BreakAtReports(path string) (b *Breakpoint, own int, err error) {
	text, err := format.ReadText(path)
	if err != nil {
		return nil, 0, err
	}
	reporting := map[string]bool{}
	for _, e := range s.Program.Net.Elements {
		reporting[e.ID] = e.Report
	}
	var offsets []int64
	for n, line := range format.Lines(text) {
		fields := slices.DeleteFunc(strings.Fields(line), func(field string) bool { return field == ":" })
		if len(fields) == 0 {
			continue
		}
		offset, err := ParseOffset(fields[0])
		if err != nil || len(fields) < 2 {
			return nil, 0, fmt.Errorf("%s:%d: expected OFFSET ID", path, n+1)
		}
		if _, ok := reporting[strings.TrimSuffix(fields[1], breakSuffix)]; !ok {
			return nil, 0, fmt.Errorf("%s:%d: %s has no element %q; these must be the reports of its machine B, compiled with the same arguments", path, n+1, s.Program.File, fields[1])
		}
		if reporting[fields[1]] {
			own++
		} else {
			offsets = append(offsets, offset)
		}
	}
	b, err = s.BreakAt(path, offsets)
	return b, own, err
}
