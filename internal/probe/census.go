package probe

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/target"
)

// A Census counts the calls that one process makes of every function of some modules, by their return addresses.
type Census struct{ tracer *Tracer }

// An Arc is a place at the start of a function, and one to which it returns.
type Arc struct{ Callee, Back uint64 }

// NewCensus starts one in a stopped target, which the caller then runs. It leaves the target's children and later programs alone.
func NewCensus(t *control.Target, libraries []string, warn func(string)) (*Census, error) {
	word := "uint64_t"
	if t.Program.Arch == arch.I386 {
		word = "uint32_t"
	}
	source := &syntax.Source{Name: "<built in>", Once: true}
	source.Text = strings.Repeat("pid$target:a.out::entry, ", len(libraries)) + fmt.Sprintf(
		"pid$target:a.out::entry /pid == $target/ { @[uregs[R_PC], *(%s *)uregs[R_SP]] = count(); }", word)
	script, err := Parse([]*syntax.Source{source}, []string{source.Name}, []string{"quiet", "zdefs"})
	if err != nil {
		return nil, err
	}
	tr, err := newTracer(script, Config{Target: t, Complete: true, Out: new(strings.Builder), Warn: warn})
	if err != nil {
		return nil, err
	}
	tr.alone, tr.catalog.Wants.Numbered, tr.catalog.Wants.Parts = true, false, true
	for i, name := range libraries { // a file's name may have what a description cannot
		tr.compiler.Clauses[0].Patterns[i].Module = name
	}
	c := &Census{tr}
	for _, step := range []func() error{tr.discover, tr.Load, tr.Start} {
		if err := step(); err != nil {
			_ = c.Close() // the first error says more
			return nil, err
		}
	}
	return c, nil
}

// Arcs returns the counts so far.
func (c *Census) Arcs() map[Arc]int64 {
	arcs := map[Arc]int64{}
	c.tracer.Aggregations(func(t *report.Table) {
		for _, r := range t.Rows {
			arcs[Arc{uint64(r.Keys[0].N), uint64(r.Keys[1].N)}] = t.Value(r, "count")
		}
	})
	return arcs
}

// Code returns where the code that counts is.
func (c *Census) Code() []target.Range {
	if c.tracer.patch == nil {
		return nil
	}
	return c.tracer.patch.Code
}

// Trap returns why each call of the function of an Arc stops the program, or nil if it does not, or all do.
func (c *Census) Trap(callee uint64) error { return c.tracer.traps[callee] }

// Close takes the counters out.
func (c *Census) Close() error {
	_, err := c.tracer.Finish(false)
	if closeErr := c.tracer.Close(); err == nil {
		err = closeErr
	}
	return err
}
