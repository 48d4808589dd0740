package automata

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Program is a network with the tables that lead back to its source. One read from ANML or MNRL has no tables.
type Program struct {
	Net    *Network
	File   string
	Source []string // the lines
	// Instances are the expanded statements, in source order.
	Instances []*Instance
	Tallies   []*Tally
	// Reports gives the report instances that each reporting element serves.
	Reports map[int32][]*Instance
	// Rules says that each line is a rule, and a report is called by its number alone.
	Rules bool
	Flaws []Flaw
}

// A Flaw is a place in the source at which threads are lost whatever the input.
type Flaw struct {
	Line, Column int
	Text         string
	Fatal        bool // it says that the program can never report
}

// Quantity spells a number of things, whose name takes an s in the plural.
func Quantity[N int | int64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// An Instance is one expansion of a statement, or of one byte of a match.
type Instance struct {
	Line, Column int
	Role         Role
	Scope        *Scope
	// Elements is the state that reads the byte or, for a step that takes no time, the elements that lead here.
	Elements []int32
}

// A Role is what an instance does.
type Role uint8

// The roles. The first three read a byte.
const (
	Match Role = iota
	Mismatch
	Armed // waits in a whenever
	Pass
	Report
)

func (r Role) String() string { return [...]string{"match", "mismatch", "armed", "pass", "report"}[r] }

// Reads reports whether the role takes a cycle.
func (r Role) Reads() bool { return r <= Armed }

// A Scope is a call of a macro, and its variables at one moment of the expansion.
type Scope struct {
	Macro        string
	Caller       *Scope
	Line, Column int // of the call
	Last         *Variable
}

// A Variable is one link in a scope's chain. Its Value is nil if unset, or an int64, Char, bool, string, []any or *Tally.
type Variable struct {
	Name, Type string
	Value      any
	Parameter  bool
	Previous   *Variable
}

// Lookup returns the variable that a name means, or nil.
func (s *Scope) Lookup(name string) *Variable {
	v := s.Last
	for v != nil && v.Name != name {
		v = v.Previous
	}
	return v
}

// Variables returns those that are not shadowed, in order of declaration.
func (s *Scope) Variables() (all []*Variable) {
	for v := s.Last; v != nil; v = v.Previous {
		if s.Lookup(v.Name) == v {
			all = append(all, v)
		}
	}
	slices.Reverse(all)
	return all
}

// A Tally is one Counter of the source. The hardware has a latching counter for each threshold it is compared with.
type Tally struct {
	Index         int // in Program.Tallies
	Name          string
	Line          int    // of its declaration
	Scope         *Scope // there
	Hardware      []int32
	Tests         []int   // for each of those, the line that first tests it
	Counts, Reset []int32 // the elements that drive its ports
}

// A Char is a byte, or AllInput.
type Char int

// AllInput matches every byte.
const AllInput Char = 256

func (c Char) String() string {
	if c == AllInput {
		return "ALL_INPUT"
	}
	return "'" + Escape(string([]byte{byte(c)}), '\'') + "'"
}

// Spell returns a variable's value as it would be written, with long arrays cut short.
func Spell(value any) string {
	const most = 16
	switch v := value.(type) {
	case nil:
		return "<unset>"
	case string:
		return `"` + Escape(v, '"') + `"`
	case *Tally:
		return "<counter>"
	case []any:
		var parts []string
		for _, item := range v[:min(len(v), most)] {
			parts = append(parts, Spell(item))
		}
		if len(v) > most {
			parts = append(parts, fmt.Sprintf("... %d more", len(v)-most))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}

// Place names a line of the source.
func (p *Program) Place(line int) string { return p.File + ":" + strconv.Itoa(line) }

// A Reporter names the reports that elements make.
type Reporter struct {
	p       *Program
	first   []int32 // by element: where its reports start in served
	served  []int32 // places in reports
	reports []report
}

type report struct {
	id       string
	instance *Instance
	seen     int64 // one more than the offset at which it was last made
}

// Reporter returns a Reporter for one pass over the input.
func (p *Program) Reporter() *Reporter {
	r := &Reporter{p: p, first: make([]int32, len(p.Net.Elements)+1)}
	places := make(map[*Instance]int32, len(p.Reports))
	for i := range p.Net.Elements {
		if p.Net.Elements[i].Report {
			for _, in := range p.Reports[int32(i)] {
				if _, ok := places[in]; !ok {
					places[in] = int32(len(r.reports))
					r.reports = append(r.reports, report{id: p.reportID(in), instance: in})
				}
				r.served = append(r.served, places[in])
			}
		}
		r.first[i+1] = int32(len(r.served))
	}
	return r
}

func (p *Program) reportID(in *Instance) string {
	if p.Rules {
		return strconv.Itoa(in.Line)
	}
	return p.Place(in.Line)
}

// Rewind readies the reporter for another pass.
func (r *Reporter) Rewind() {
	for i := range r.reports {
		r.reports[i].seen = 0
	}
}

// Each calls f for the reports that an element adds to those already made at an offset. The instance is nil without tables.
func (r *Reporter) Each(offset int64, element int32, f func(id string, in *Instance)) {
	if r.p.Reports == nil {
		f(r.p.Net.Elements[element].ID, nil)
		return
	}
	for _, i := range r.served[r.first[element]:r.first[element+1]] {
		if made := &r.reports[i]; made.seen != offset+1 {
			made.seen = offset + 1
			f(made.id, made.instance)
		}
	}
}
