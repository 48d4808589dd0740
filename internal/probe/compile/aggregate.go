package compile

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// aggregating has how many arguments each aggregating function takes. A histogram's last one is its weight.
var aggregating = map[string]struct{ least, most int }{"count": {0, 0}, "sum": {1, 1}, "min": {1, 1}, "max": {1, 1}, "avg": {1, 1}, "stddev": {1, 1},
	"quantize": {1, 2}, "lquantize": {3, 5}, "llquantize": {5, 6}}

// cellWords is what each function keeps in a cell, as expressions of the value x and the weight w.
// For avg and stddev, x and its square are summed 32 bits at a time, so that four billion values cannot overflow.
var cellWords = map[string][]string{
	"count": {"1"}, "sum": {"x"}, "avg": {"1", "x & 0xffffffff", "x >> 32"}, "min": {"1", "max ~x ^ 1L << 63"}, "max": {"1", "max x ^ 1L << 63"},
	"stddev":   {"1", "x & 0xffffffff", "x >> 32", "x * x & 0xffffffff", "__ushr(x * x, 32)", "__square_high(x) & 0xffffffff", "__square_high(x) >> 32"},
	"quantize": {"w"}, "lquantize": {"w"}, "llquantize": {"w"},
	"stat": {"1", "x", "max ~x ^ 1L << 63", "max x ^ 1L << 63"},
}

const maxBuckets = 1 << 16

// aggregation returns the aggregation of a name. One that is only mentioned so far has no Func.
func (k *checker) aggregation(name string) *tracing.Agg {
	if k.aggs[name] == nil {
		k.aggs[name] = &tracing.Agg{ID: len(k.Program.Aggs), Name: name}
		k.Program.Aggs = append(k.Program.Aggs, k.aggs[name])
	}
	return k.aggs[name]
}

func (k *checker) aggregate(n *syntax.Node) *ir.Expr {
	left, call := n.Kids[0], n.Kids[1]
	counts, ok := aggregating[call.Text]
	if n.Text != "=" || call.Kind != syntax.Call || !ok {
		k.fail(n.Pos, "an aggregation can only be assigned an aggregating function, such as count() or sum(x)")
	}
	k.arity(call, counts.least, counts.most)
	k.doing(n, "aggregating")
	var keys []*syntax.Node
	if left.Kind == syntax.Index {
		left, keys = left.Kids[0], left.Kids[1:]
	}
	values, slots := k.keyed(keys)
	x, weight, parms := ir.Int(0), ir.Int(1), []int64(nil)
	for i, arg := range call.Kids {
		switch i {
		case 0:
			x = k.scalar(arg).e
		case counts.most - 1:
			weight = k.scalar(arg).e
		default:
			parms = append(parms, k.constant(arg, "a parameter of "+call.Text))
		}
	}
	if call.Text == "lquantize" && len(parms) == 2 {
		parms = append(parms, 1)
	}
	a := k.aggregation("@" + left.Text)
	if a.Func == "" {
		a.Func, a.Parms, a.Keys = call.Text, parms, slots
		k.checkBuckets(call, call.Text, parms)
	} else if a.Func != call.Text || !slices.Equal(a.Parms, parms) {
		k.fail(call.Pos, "%s is a %s with other parameters or of another kind elsewhere", a.Name, a.Func)
	}
	return k.accumulate(n.Pos, a, k.keys(n.Pos, a.Name, a.Keys, values), x, weight)
}

func (k *checker) checkBuckets(n *syntax.Node, kind string, p []int64) {
	for _, parm := range p {
		if kind != "linear" && parm != int64(int32(parm)) {
			k.fail(n.Pos, "the parameters of %s must fit in 32 bits", n.Text)
		}
	}
	switch {
	case len(p) == 3 && (p[1] <= p[0] || p[2] <= 0 || (p[1]-p[0])/p[2] <= 0 || (p[1]-p[0])/p[2] >= maxBuckets):
		k.fail(n.Pos, "%s needs a low bound below the high one, and a positive step that makes from 1 to %d buckets", n.Text, maxBuckets-1)
	case len(p) != 4:
	case p[0] < 2 || p[0] >= maxBuckets || p[1] < 0 || p[2] < p[1] || math.Pow(float64(p[0]), float64(p[2]+1)) >= 1<<63:
		k.fail(n.Pos, "llquantize needs a factor of at least 2, and magnitudes in order whose powers fit in 63 bits")
	case p[3] < 1 || p[3] >= maxBuckets || p[3]%p[0] != 0 && p[0]%p[3] != 0 || new(big.Int).Exp(big.NewInt(p[0]), big.NewInt(16), big.NewInt(p[3])).Sign() != 0:
		k.fail(n.Pos, "the steps of llquantize must be a multiple or a divisor of its factor, and divide a power of it")
	}
}

// accumulate merges a value into a cell. A histogram's bucket is known by its label.
func (k *checker) accumulate(at syntax.Pos, a *tracing.Agg, keys []*ir.Expr, x, weight *ir.Expr) *ir.Expr {
	k.noteNarrowness(a, keys)
	var first []*ir.Expr
	if !x.IsInt() || !weight.IsInt() {
		for i, key := range keys { // they are evaluated first, but what has no effects can wait
			if key.Op != tracing.Ask && key.Op != ir.Register {
				keys[i] = k.stable(key, &first)
			}
		}
	}
	defer k.enter(at, frame{locals: map[string]val{"x": k.number(k.stable(x, &first)), "w": k.number(k.stable(weight, &first))}}, true)()
	bucket := "0"
	switch p := a.Parms; {
	case (a.Func == "quantize" || a.Hist == "log") && k.kernel:
		bucket = "__power(x)"
	case a.Func == "quantize", a.Hist == "log":
		bucket = "x >= 0 ? __top_bit(x) : __power(x)"
	case len(p) == 3:
		bucket = fmt.Sprintf("x < %d ? %[1]d - 1L : x >= %d ? %[2]d : x - __umod(x - %[1]d, %[3]d)", p[0], p[0]+(p[1]-p[0])/p[2]*p[2], p[2])
	case len(p) == 4:
		low, high := int64(math.Round(math.Pow(float64(p[0]), float64(p[1])))), int64(1)
		for range p[2] + 1 {
			high *= p[0]
		}
		bucket = fmt.Sprintf("__log_linear(x, %d, %d, %d, %d)", p[0], low, high, p[3])
	}
	e := &ir.Expr{Op: tracing.Accumulate, Ref: a, Args: append(keys, k.rvalue(syntax.Expression(bucket)).e), Note: k.note(at, "")}
	a.Words = nil
	for _, word := range cellWords[a.Func] {
		merge := tracing.Sum
		if rest, ok := strings.CutPrefix(word, "max "); ok {
			merge, word = tracing.Greatest, rest
		}
		a.Words, e.Args = append(a.Words, merge), append(e.Args, k.rvalue(syntax.Expression(word)).e)
	}
	return ir.Sequence(append(first, e)...)
}

// noteNarrowness keeps track of the keys that never need the room of a whole string.
func (k *checker) noteNarrowness(a *tracing.Agg, keys []*ir.Expr) {
	for i, key := range keys {
		narrow := a.Keys[i].Size
		switch {
		case key.Op == tracing.Ask && tracing.Question(key.N) == tracing.ProbeField:
			narrow = 1 + key.Args[0].N
		case key.Op == tracing.Ask && tracing.Question(key.N) == tracing.ExecName:
			narrow = min(narrow, 16)
		case key.Op == ir.Const && key.String:
			narrow = tracing.Align(int64(len(key.Text) + 1))
		}
		switch {
		case i == len(a.Narrow):
			a.Narrow = append(a.Narrow, narrow)
		case a.Narrow[i] != narrow && min(a.Narrow[i], narrow) < 8:
			a.Narrow[i] = a.Keys[i].Size
		default:
			a.Narrow[i] = max(a.Narrow[i], narrow)
		}
	}
}

func (k *checker) aggregationArg(n *syntax.Node) *tracing.Agg {
	if n.Kind != syntax.Agg {
		k.fail(n.Pos, "an aggregation is needed here, without keys")
	}
	a := k.aggs["@"+n.Text]
	if a == nil && !k.assignedLater(n.Text) {
		k.fail(n.Pos, "@%s is never assigned", n.Text)
	}
	return k.aggregation("@" + n.Text)
}

func (k *checker) assignedLater(name string) (found bool) {
	k.eachNode(func(n *syntax.Node) {
		if n.Kind == syntax.Assign {
			left := n.Kids[0]
			if left.Kind == syntax.Index {
				left = left.Kids[0]
			}
			found = found || left.Kind == syntax.Agg && left.Text == name
		}
	})
	return found
}

func walk(n *syntax.Node, visit func(*syntax.Node)) {
	if n != nil {
		visit(n)
		for _, kid := range n.Kids {
			walk(kid, visit)
		}
	}
}

func (c *Compiler) eachNode(visit func(*syntax.Node)) {
	for _, f := range c.files {
		for _, n := range f.Items {
			walk(n, visit)
		}
	}
}

// onAggregation is clear, trunc, normalize or denormalize.
func (k *checker) onAggregation(n *syntax.Node) *ir.Expr {
	switch n.Text {
	case "normalize":
		k.arity(n, 2, 2)
	case "trunc":
		k.arity(n, 1, 2)
	default:
		k.arity(n, 1, 1)
	}
	a, operand := k.aggregationArg(n.Kids[0]), k.number(ir.Int(0))
	if len(n.Kids) > 1 {
		operand = k.integer(n.Kids[1])
	}
	e := k.record(n, n.Text, operand)
	tracing.ActionOf(e).Aggs = []*tracing.Agg{a}
	return e
}

func (k *checker) printa(n *syntax.Node) *ir.Expr {
	k.arity(n, 1, maxNodes)
	e, args := k.record(n, "printa"), n.Kids
	if args[0].Kind != syntax.Agg {
		if tracing.ActionOf(e).Format, args = k.format(args[0]), args[1:]; len(args) == 0 || tracing.ActionOf(e).Format == nil {
			k.fail(n.Pos, "printa needs an aggregation, and a format that is not empty")
		}
	}
	for _, arg := range args {
		tracing.ActionOf(e).Aggs = append(tracing.ActionOf(e).Aggs, k.aggregationArg(arg))
	}
	return e
}

// Finish checks what can only be checked once every clause has been seen.
func (c *Compiler) Finish() (err error) {
	defer syntax.Catch(&err)
	for _, a := range c.Program.Actions {
		if a.Name == "printa" && !slices.ContainsFunc(a.Aggs, func(a *tracing.Agg) bool { return a.Func == "" }) {
			(&checker{Compiler: c}).checkPrinta(a)
		}
	}
	c.eachNode(func(n *syntax.Node) {
		if n.Kind == syntax.Inline || n.Kind == syntax.Translator {
			c.unused(n)
		}
	})
	return nil
}

func (k *checker) checkPrinta(a *tracing.Action) {
	keys, values := a.Aggs[0].Keys, 0
	for _, other := range a.Aggs[1:] {
		if !slices.EqualFunc(keys, other.Keys, func(a, b tracing.Slot) bool { return a.Kind == b.Kind }) {
			k.fail(a.Pos, "%s and %s have different keys", a.Aggs[0].Name, other.Name)
		}
	}
	take := func(verb byte) {
		if len(keys) == 0 {
			k.fail(a.Pos, "the format has more conversions than %s has keys", a.Aggs[0].Name)
		}
		if !k.suits(verb, keys[0]) {
			k.fail(a.Pos, "%%%c cannot show a key of %s", verb, k.describe(keys[0].Type))
		}
		keys = keys[1:]
	}
	for _, c := range a.Format {
		for _, number := range []int{c.Width, c.Precision} {
			if number == tracing.Starred {
				take('d')
			}
		}
		switch {
		case c.Has('@') && !k.suits(c.Verb, tracing.Slot{Type: k.model.Bases[ctype.Long]}):
			k.fail(a.Pos, "%%@%c cannot show the value of an aggregation", c.Verb)
		case c.Has('@'):
			values++
		case c.Verb != 0:
			take(c.Verb)
		}
	}
	if len(a.Aggs) > 1 && a.Format != nil && values < len(a.Aggs) {
		k.fail(a.Pos, "the format has %d conversions with @ for %d aggregations", values, len(a.Aggs))
	}
}
