package compile

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// This file has the values of a program that a script can show, though its own language lacks their types.

// isFloating reports whether t is float or double.
func isFloating(t *ctype.Type) bool { return t.Strip().Rep.IsFloat() && t.Strip().Wide == ctype.Narrow }

// floating returns the bits of a float or a double, as a value that can only be recorded.
func (k *checker) floating(at syntax.Pos, v val) val {
	if !v.mem {
		return v
	}
	return val{t: v.t, e: k.op(at, ir.Peek, int64(v.t.Strip().Rep.Size()), v.e)}
}

// recordable is value for what may also be a float or a double.
func (k *checker) recordable(at syntax.Pos, v val) val {
	if isFloating(v.t) {
		return k.floating(at, v)
	}
	return k.value(at, v)
}

// floatText returns a float or a double as %g shows it.
func (k *checker) floatText(at syntax.Pos, v val) val {
	fraction, exponent := 52, 11
	if v.t.Strip().Rep == ctype.F32 {
		fraction, exponent = 23, 8
	}
	defer k.enter(at, frame{locals: map[string]val{"x": k.number(k.floating(at, v).e)}}, true)()
	return k.rvalue(syntax.Expression(fmt.Sprintf("__float(x, %d, %d)", fraction, exponent)))
}

var rustText = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(&(mut )?str|alloc::boxed::Box<str(,.*)?>)$`)
})

// textPaths returns the members by which a string of Go or Rust leads to its bytes and to their number, or nil.
func textPaths(t *ctype.Type) (bytes, length []string) {
	bare := t.Strip()
	if bare.Kind != ctype.Struct {
		return nil, nil
	}
	var names []string
	for _, f := range bare.Fields() {
		names = append(names, f.Name)
	}
	switch members := strings.Join(names, " "); {
	case members == "str len" && bare.Name == "string":
		return []string{"str"}, []string{"len"}
	case members == "data_ptr length" && rustText().MatchString(bare.Name):
		return []string{"data_ptr"}, []string{"length"}
	case members == "vec" && (bare.Name == "String" || bare.Name == "alloc::string::String"):
		return []string{"vec", "buf"}, []string{"vec", "len"}
	}
	return nil, nil
}

// isCounted reports whether t is a string of Go or Rust.
func isCounted(t *ctype.Type) bool {
	bytes, _ := textPaths(t)
	return bytes != nil
}

// holdsPointer reports whether t is a pointer, or a struct with one somewhere in it.
func holdsPointer(t *ctype.Type) bool {
	if !t.Strip().IsAggregate() {
		return isPointer(t)
	}
	for _, f := range t.Strip().Fields() {
		if holdsPointer(f.Type) {
			return true
		}
	}
	return false
}

// counted returns a string of Go or Rust as one of the script's, and any other value as it is. With follow set, v may also point to one.
func (k *checker) counted(at syntax.Pos, v val, follow bool) val {
	if follow && isPointer(v.t) && isCounted(v.t.Strip().Sub) {
		v = k.deref(at, v)
	}
	bytes, length := textPaths(v.t)
	if bytes == nil {
		return v
	}
	var first []*ir.Expr
	if v.members == nil {
		v = k.settled(v, &first)
	}
	member := func(path []string) val {
		m := v
		for _, name := range path {
			m = k.field(at, m, k.fieldOf(at, m.t, name))
		}
		return m
	}
	pointer := member(bytes)
	for pointer.t.Strip().IsAggregate() && holdsPointer(pointer.t) { // Rust wraps it in a way that changes between releases
		for _, f := range pointer.t.Strip().Fields() {
			if holdsPointer(f.Type) {
				pointer = k.field(at, pointer, f)
				break
			}
		}
	}
	text := k.op(at, tracing.StringAt, 0, k.load(at, pointer).e, k.load(at, member(length)).e)
	return k.string(ir.Sequence(append(first, text)...))
}

// errnoName returns SystemTap's errno_str of a number, by a binary search.
func (k *checker) errnoName(n *syntax.Node) val {
	const beyond = 134
	k.arity(n, 1, 1)
	var first []*ir.Expr
	x := k.number(k.stable(k.integer(n.Kids[0]).e, &first))
	defer k.enter(n.Pos, frame{locals: map[string]val{"x": x}}, true)()
	size := k.stable(k.rvalue(syntax.Expression("x < 0 ? -x : x")).e, &first)
	var among func(low, high int64) *ir.Expr
	among = func(low, high int64) *ir.Expr {
		if low+1 == high {
			return k.expr(&syntax.Node{Kind: syntax.String, Text: errnoText(low)}).e
		}
		middle := (low + high) / 2
		return ir.If(size.By(ctype.Lt, middle), among(low, middle), among(middle, high))
	}
	unknown := k.rvalue(syntax.Expression(`strjoin("E#", lltostr(x < 0 ? -x : x))`)).e
	return k.string(ir.Sequence(append(first, ir.If(size.By(ctype.Lt, beyond), among(0, beyond), unknown))...))
}

func errnoText(n int64) string {
	if name := unix.ErrnoName(syscall.Errno(n)); name != "" {
		return name
	}
	return fmt.Sprint("E#", n)
}
