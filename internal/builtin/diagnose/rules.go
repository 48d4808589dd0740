package diagnose

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/triage"
)

// Rules loads triage.cqct, and returns its list of rules.
func Rules(m *interp.Interp) ([]value.Value, error) {
	rules, err := m.Run(&syntax.Source{Name: "triage", Text: []byte("@include <triage.cqct>\ntriagerules;")}, false)
	if err != nil {
		return nil, err
	} else if rules.Kind() != value.KList {
		return nil, errors.New("triagerules must be a list")
	}
	return rules.List().Items, nil
}

// Triage diagnoses a target, and has the rules in triagerules add to that. It also returns the table that they saw.
func Triage(m *interp.Interp, t *control.Target) (*triage.Report, *value.Table, error) {
	c, err := triage.Examine(t)
	if err != nil {
		return nil, nil, err
	}
	table, err := Refine(m, c)
	return &c.Report, table, err
}

// Refine is the second half of Triage. A rule that fails is reported, and the rest go on.
func Refine(m *interp.Interp, c *triage.Case) (*value.Table, error) {
	rules, err := Rules(m)
	if err != nil {
		return nil, err
	}
	table := caseTable(m, c)
	for i, rule := range rules {
		if _, err := m.Try(rule, table.Value()); interp.Unwinding(err) || errors.Is(err, interp.ErrInterrupted) {
			return nil, err
		} else if err != nil {
			debug.SessionOf(m).Options.Warn(fmt.Sprintf("rule %d of triage failed: %v", i+1, err))
		}
	}
	return table, readBack(m, table, &c.Report)
}

func tableOf(m *interp.Interp, fields map[string]value.Value) *value.Table {
	t := value.NewTable()
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		t.Set(m.Cid(name), fields[name])
	}
	return t
}

func caseTable(m *interp.Interp, c *triage.Case) *value.Table {
	session := debug.SessionOf(m)
	text := func(s *string) value.Value { return value.StringOrNil(*cmp.Or(s, new(""))) }
	number := func(v *uint64) value.Value {
		if v == nil {
			return value.Nil
		}
		return m.ULong(*v)
	}
	own := value.Nil
	if c.Own != nil {
		own = session.FrameValue(c.Own)
	}
	return tableOf(m, map[string]value.Value{
		"target": session.Value(c.Target), "own": own, "frames": value.Map(c.Frames[:min(len(c.Frames), 1000)], session.FrameValue),
		"cause": value.String(c.Cause), "summary": value.String(c.Summary), "signal": text(c.Signal), "address": text(c.Address),
		"pointer": number(c.Pointer), "holder": number(c.Holder),
		"findings": value.Map(c.Findings, func(f triage.Finding) value.Value {
			return tableOf(m, map[string]value.Value{"kind": value.String(f.Kind), "text": value.String(f.Text),
				"evidence": value.String(f.Evidence), "certain": m.Bool(f.Certain)}).Value()
		}),
	})
}

// readBack takes what the rules have changed.
func readBack(m *interp.Interp, table *value.Table, r *triage.Report) (err error) {
	get := func(t *value.Table, name string, kind value.Kind) value.Value {
		v, _ := t.Get(m.Cid(name))
		if v.Kind() == kind {
			return v
		}
		err = fmt.Errorf("a rule of triage left %s as %s; it must be a %s", name, v.Describe(), kind)
		if kind == value.KList {
			return value.ListOf()
		}
		return value.String("")
	}
	text := func(t *value.Table, name string) string { return get(t, name, value.KString).Str().String() }
	r.Cause, r.Summary, r.Findings = text(table, "cause"), text(table, "summary"), []triage.Finding{}
	for _, v := range get(table, "findings", value.KList).List().Items {
		if v.Kind() != value.KTable {
			return errors.New("a rule of triage added a finding that is no table; use finding")
		}
		f := v.Table()
		r.Findings = append(r.Findings, triage.Finding{Kind: text(f, "kind"), Text: text(f, "text"), Evidence: text(f, "evidence"), Certain: get(f, "certain", value.KCvalue).True()})
	}
	return err
}
