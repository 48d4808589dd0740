// Package diagnose has the built-ins that explain a stopped target: triage, whatis and findrefs.
package diagnose

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/whatis"
)

const enqueued = `t = launch("./queue", "20"); t.at("enqueue"); t.cont(); `

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Diagnosis", Extension: true, Builtins: []*interp.Builtin{
	interp.Def("whatis(address: int, t?) -> string",
		"Says which symbol, thread-local, stack frame, heap chunk or mapping holds an address. A number that is of no target's domain is taken in t, or else in target.",
		enqueued+"whatis(&t`jobs.length) => \"jobs.length, a variable of queue\"", func(c *interp.Call) (value.Value, error) {
			t, err := owner(c, 1)
			if err != nil {
				return value.Nil, err
			}
			return value.String(interp.State[whatis.Atlas](c.Interp).Renew(t).Describe(c.Args[0].N)), nil
		}),
	interp.Def("findrefs(address: int, size?: count, t?) -> list",
		"Returns pointers to the aligned words of a target's data, stacks and heap that hold an address, or that point into the size bytes there. A warning names the general registers that do.",
		enqueued+"t.finish(); ismember(map(whatis, findrefs(t`jobs.head)), \"jobs.head, a variable of queue\") => 1", findrefs),
	interp.Def("triage(t) -> table",
		"Diagnoses a stopped target as cqct triage does. The table has cause, summary, signal, address and findings, and report, which is the text.",
		enqueued+`triage(t).cause => "none"`, func(c *interp.Call) (value.Value, error) {
			t := debug.TargetOf(c.Args[0])
			if t == nil {
				return value.Nil, c.Wrong(0, "target")
			}
			report, table, err := Triage(c.Interp, t)
			if err != nil {
				return value.Nil, err
			}
			table.Set(c.Cid("report"), value.String(report.String()))
			return table.Value(), nil
		}),
}}

// owner returns the target of the first argument: the one in argument i, that of its domain, or the command line's.
func owner(c *interp.Call, i int) (*control.Target, error) {
	t := debug.TargetOf(c.Args[0].Shape().Dom.Value())
	if c.Has(i) {
		t = debug.TargetOf(c.Args[i])
	} else if t == nil {
		t = debug.TargetOf(c.Intern("target").Global)
	}
	if t == nil {
		return nil, errors.New(c.Name() + " needs a pointer into a target, or a target after the address")
	}
	_, err := t.Threads() // it must be there, and stopped
	if _, live := t.Runner(); live != nil {
		err = nil
	}
	return t, err
}

func findrefs(c *interp.Call) (value.Value, error) {
	t, err := owner(c, 2)
	if err != nil {
		return value.Nil, err
	}
	refs, gaps, err := whatis.Refs(t, c.Args[0].N, max(c.Arg(1).N, 1), c.Poll)
	session := debug.SessionOf(c.Interp)
	if gaps != nil {
		session.Options.Warn(fmt.Sprintf("findrefs could not read all of %d mappings; the first is at %#x", len(gaps), gaps[0].Start))
	}
	if names := whatis.Registers(t, c.Args[0].N, max(c.Arg(1).N, 1)); names != nil {
		session.Options.Warn("findrefs lists only memory; it is also in " + strings.Join(names, ", "))
	}
	d := session.Value(t).Domain()
	return value.Map(refs, func(addr uint64) value.Value { return d.Pointer(d.Model().PointerTo(d.Model().Void), addr) }), err
}
