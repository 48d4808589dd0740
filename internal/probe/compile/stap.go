package compile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/suggest"
)

// declareStatistics finds the globals of SystemTap that are statistics, and the histograms that they keep.
func (k *checker) declareStatistics() {
	global := func(n *syntax.Node) *tracing.Agg {
		keys := 0
		if n != nil && n.Kind == syntax.Index {
			n, keys = n.Kids[0], len(n.Kids)-1
		}
		if n == nil || n.Kind != syntax.Name || k.definitions[n.Text] == nil {
			return nil
		}
		a := k.aggregation(n.Text)
		if a.Func == "" {
			a.Func, a.Keys = "stat", k.guessedKeys(n.Text, keys)
		}
		return a
	}
	k.eachNode(func(n *syntax.Node) {
		switch kind, isHistogram := strings.CutPrefix(n.Text, "@hist_"); {
		case n.Kind == syntax.Assign && n.Text == "<<<" && global(n.Kids[0]) == nil:
			k.fail(n.Pos, "a statistic must be declared global")
		case n.Kind == syntax.Call && isHistogram:
			k.arity(n, 1+3*strings.Count(kind, "linear"), 1+3*strings.Count(kind, "linear"))
			var parms []int64
			for _, p := range n.Kids[1:] {
				parms = append(parms, k.constant(p, "a bound of a histogram"))
			}
			a := global(n.Kids[0])
			if a == nil || a.Hist != "" && (a.Hist != kind || !slices.Equal(a.Parms, parms)) {
				k.fail(n.Pos, "a histogram is of a global statistic, which has just one kind")
			}
			if k.checkBuckets(n, kind, parms); kind == "linear" {
				parms[1] += parms[2] // the high bound has a bucket
			}
			a.Hist, a.Parms = kind, parms
		}
	})
}

func (k *checker) guessedKeys(name string, n int) (keys []tracing.Slot) {
	for i := range n {
		keys = append(keys, k.guessedSlot(fmt.Sprint(name, " key ", i)))
	}
	return keys
}

func (k *checker) guessedSlot(guess string) tracing.Slot {
	if k.strings[guess] {
		return k.slot(syntax.Pos{}, k.str)
	}
	return k.slot(syntax.Pos{}, k.long())
}

// global returns a global of SystemTap that has so many keys. Its first use makes it.
func (k *checker) global(n *syntax.Node, keys int) *tracing.Var {
	def := k.definitions[n.Text]
	if k.caller != nil && n.Text == "busy" {
		return k.busy()
	}
	if def == nil || n.Kind != syntax.Name {
		k.failWith(n.Pos, suggest.Name(fmt.Errorf("%s is not declared global, as an array must be", n.Text), n.Text, maps.Keys(k.definitions)))
	}
	if k.aggs[n.Text] != nil {
		k.fail(n.Pos, "%s is a statistic: read it with @count, @sum, @min, @max or @avg", n.Text)
	}
	v := k.vars[n.Text]
	switch {
	case v == nil && keys == 0:
		v = k.variable(n.Text, tracing.Global, k.guessedSlot(n.Text).Type)
	case v == nil:
		v = k.table(n.Pos, n.Text, tracing.Global, k.guessedKeys(n.Text, keys), k.guessedSlot(n.Text).Type)
		if v.Keeps, v.Capacity = true, k.Options.Number("maxmapentries"); def.Kids[1] != nil {
			v.Capacity = min(max(k.constant(def.Kids[1], "the size of an array"), 1), maxObject)
		}
	case len(v.Keys) != keys:
		k.fail(n.Pos, "%s has %d keys elsewhere, and %d here", n.Text, len(v.Keys), keys)
	}
	return v
}

// keyCount returns how many keys the script gives a global.
func (k *checker) keyCount(name string) (count int) {
	k.eachNode(func(n *syntax.Node) {
		if (n.Kind == syntax.Index || n.Kind == syntax.In) && n.Kids[0].Kind == syntax.Name && n.Kids[0].Text == name {
			count = len(n.Kids) - 1
		}
	})
	return count
}

func (k *checker) stapName(n *syntax.Node) (val, bool) {
	name := n.Text
	switch {
	case k.caller != nil: // one of the prelude's that last for the firing
		t := k.long()
		if name == "this_text" {
			t = k.str
		}
		if k.vars[name] == nil {
			k.variable(name, tracing.This, t)
		}
		return k.reference(n.Pos, k.vars[name], nil), true
	case k.definitions[name] != nil:
		v := k.reference(n.Pos, k.global(n, 0), nil)
		v.guess = name
		return v, true
	}
	return k.syscallVariable(n.Pos, name)
}

// syscallVariable finds what SystemTap's probes of system calls provide.
func (k *checker) syscallVariable(at syntax.Pos, name string) (val, bool) {
	s := k.site
	returns := s.Kind == provider.SyscallReturn
	switch {
	case s.Kind != provider.SyscallEntry && !returns:
		k.needSite()
		return val{}, false
	case name == "name":
		return k.builtIn(at, "probefunc"), true
	case name == "retval" && returns:
		return k.builtIn(at, "__ctx(1)"), true
	case name == "argstr", name == "retstr" && returns:
		return k.logged(at, name), true
	}
	k.specific = true
	for i, a := range syscalls.Describe(s.Event).Args {
		switch {
		case a.Name != name && a.Name+"_uaddr" != name:
		case a.Kind == "path" && a.Name == name:
			return k.builtIn(at, fmt.Sprintf(`strjoin(strjoin("\"", copyinstr(__sys(%d))), "\"")`, i)), true
		case a.Kind == "" || a.Kind == "at":
			return k.builtIn(at, fmt.Sprintf("(long)(int)__sys(%d)", i)), true
		default:
			return k.builtIn(at, fmt.Sprintf("__sys(%d)", i)), true
		}
	}
	return val{}, false
}

// logged returns the system call at hand, with what its arguments point at.
func (k *checker) logged(at syntax.Pos, name string) val {
	v := k.temporary(at, k.syscallLog(name))
	returns := ir.Truth(k.site.Kind == provider.SyscallReturn).N
	return val{t: v.t, mem: true, e: ir.Sequence(k.builtIn(at, fmt.Sprintf("__log(%d, %d)", v.e.N, returns)).e, v.e)}
}

func (k *checker) stapElement(n *syntax.Node) val {
	table := k.global(n.Kids[0], len(n.Kids)-1)
	values, _ := k.keyed(n.Kids[1:])
	v := k.row(n, table, values)
	v.guess = table.Name
	return v
}

// rows returns an operation on some rows of an array or a statistic. A key that is a wildcard is nil.
func (k *checker) rows(n *syntax.Node, op ir.Op, array *syntax.Node, keys []*syntax.Node) *ir.Expr {
	e := &ir.Expr{Op: op, Ref: k.aggs[array.Text], Note: k.note(n.Pos, "")}
	var slots []tracing.Slot
	if tracing.AggOf(e) != nil && array.Kind == syntax.Name {
		slots = tracing.AggOf(e).Keys
	} else {
		e.Ref = k.global(array, len(keys))
		slots = tracing.VarOf(e).Keys
	}
	if len(slots) != len(keys) {
		k.fail(n.Pos, "%s has %d keys elsewhere, and %d here", array.Text, len(slots), len(keys))
	}
	for i, key := range keys {
		if e.Args = append(e.Args, nil); key != nil {
			values, _ := k.keyed(keys[i : i+1])
			if k.isString(values[0].t) {
				k.learn(fmt.Sprint(array.Text, " key ", i))
			}
			e.Args[i] = k.convert(key.Pos, values[0], slots[i].Type).e
		}
	}
	return e
}

func (k *checker) delete(n *syntax.Node) *ir.Expr {
	if n.Kind == syntax.Index {
		return k.rows(n, tracing.Delete, n.Kids[0], n.Kids[1:])
	}
	if _, local := k.locals[n.Text]; !local && (k.aggs[n.Text] != nil || k.keyCount(n.Text) > 0) {
		return k.rows(n, tracing.Delete, n, make([]*syntax.Node, k.keyCount(n.Text)))
	}
	v := k.expr(n)
	if k.isString(v.t) {
		return k.store(n.Pos, v, k.string(ir.Text(""))).e
	}
	return k.store(n.Pos, v, k.number(ir.Int(0))).e
}

func (k *checker) foreach(n *syntax.Node) *ir.Expr {
	array, keys := n.Kids[0], n.Kids[4:]
	e := k.rows(n, tracing.Each, array, make([]*syntax.Node, len(keys)))
	e.N, e.Text, e.Args = int64(n.N), n.Text, []*ir.Expr{ir.Int(1 << 62), nil, nil}
	if n.Kids[1] != nil {
		e.Args[tracing.EachLimit] = k.integer(n.Kids[1]).e
	}
	set := func(name *syntax.Node, s tracing.Slot, guess string) *ir.Expr {
		v := k.expr(name)
		if k.isString(v.t) {
			k.learn(guess)
		}
		k.store(name.Pos, v, val{t: s.Type, e: &ir.Expr{String: s.Kind == tracing.String}})
		return k.load(name.Pos, v).e
	}
	slots := k.keysOf(e)
	for i, key := range keys {
		e.Args = append(e.Args, set(key, slots[i], fmt.Sprint(array.Text, " key ", i)))
	}
	if n.Kids[3] != nil {
		e.Args[tracing.EachValue] = set(n.Kids[3], k.global(array, len(keys)).Slot, array.Text)
	}
	body, broken := k.loopBody(n.Kids[2])
	e.Args[tracing.EachBody] = body
	return block(broken, e)
}

func (k *checker) keysOf(e *ir.Expr) []tracing.Slot {
	if tracing.AggOf(e) != nil {
		return tracing.AggOf(e).Keys
	}
	return tracing.VarOf(e).Keys
}

// statisticAt returns an operation on the statistic that n names.
func (k *checker) statisticAt(n *syntax.Node) *ir.Expr {
	array, keys := n, []*syntax.Node(nil)
	if n.Kind == syntax.Index {
		array, keys = n.Kids[0], n.Kids[1:]
	}
	if k.aggs[array.Text] == nil || array.Kind != syntax.Name || slices.Contains(keys, nil) {
		k.fail(n.Pos, "a statistic is needed here: a global to which <<< adds values")
	}
	return k.rows(n, tracing.Statistic, array, keys)
}

func (k *checker) statistic(n *syntax.Node) *ir.Expr {
	e := k.statisticAt(n.Kids[0])
	return k.accumulate(n.Pos, tracing.AggOf(e), e.Args, k.integer(n.Kids[1]).e, ir.Int(1))
}

// initial adds the clause that gives SystemTap's globals their first values.
func (c *Compiler) initial(f *syntax.File) {
	body := &syntax.Node{Kind: syntax.Block}
	for _, n := range f.Items {
		if n.Kind == syntax.Declare && n.Kids[0] != nil {
			name := &syntax.Node{Kind: syntax.Name, Pos: n.Pos, Text: n.Text}
			body.Kids = append(body.Kids, &syntax.Node{Kind: syntax.Assign, Pos: n.Pos, Text: "=", Kids: []*syntax.Node{name, n.Kids[0]}})
		}
	}
	if body.Kids != nil {
		c.Clauses = append(c.Clauses, &Clause{Index: len(c.Clauses), Hidden: true, source: f.Source, node: &syntax.Node{Kids: []*syntax.Node{nil, body}},
			Patterns: []Pattern{{Pattern: provider.Pattern{Provider: "dtrace", Name: "BEGIN"}}}})
	}
}

// unread adds the clause that shows, at the end, the globals that the script writes and never reads.
func (c *Compiler) unread(f *syntax.File) {
	uses, keys, statistic := map[string]int{}, map[string]int{}, map[string]bool{}
	c.eachNode(func(n *syntax.Node) {
		if n.Kind == syntax.Name {
			uses[n.Text]++
		}
		// Only a statement writes without reading.
		for i, s := range n.Kids {
			if s == nil || n.Kind != syntax.Block && (n.Kind != syntax.If || i == 0) || s.Kind != syntax.Assign && s.Kind != syntax.Postfix && (s.Kind != syntax.Unary || len(s.Text) != 2) {
				continue
			}
			left, count := s.Kids[0], 0
			if left.Kind == syntax.Index {
				left, count = left.Kids[0], len(left.Kids)-1
			}
			uses[left.Text]--
			keys[left.Text], statistic[left.Text] = count, s.Text == "<<<"
		}
	})
	text := ""
	for _, n := range f.Items {
		count, written := keys[n.Text]
		if n.Kind != syntax.Declare || !written || uses[n.Text] > 0 {
			continue
		}
		row, label := n.Text, fmt.Sprintf("%q", n.Text)
		if count > 0 {
			var names, shown []string
			for i := range count {
				names = append(names, fmt.Sprintf("__%s_%d", n.Text, i))
				shown = append(shown, "@shown("+names[i]+")")
			}
			row, label = row+"["+strings.Join(names, ",")+"]", label+`, "[", `+strings.Join(shown, `, ",", `)+`, "]"`
			text += fmt.Sprintf("foreach ([%s] in %s-) ", strings.Join(names, ","), n.Text)
		}
		if statistic[n.Text] {
			text += strings.ReplaceAll(`if (@count(\R)) println(`+label+`, sprintf(" @count=%#x @min=%#x @max=%#x @sum=%#x @avg=%#x", @count(\R), @min(\R), @max(\R), @sum(\R), @avg(\R)));`, `\R`, row)
		} else {
			text += fmt.Sprintf(`println(%s, "=", @shown(%s));`, label, row)
		}
	}
	if own, err := syntax.Parse(&syntax.Source{Name: "<built in>", Text: "probe end {" + text + "}", Stap: true}, nil); err == nil && text != "" {
		c.stapClauses(own, own.Items[0], own.Items[0].Kids[2:], 0)
		c.Clauses[len(c.Clauses)-1].Hidden = true
	}
}
