package debug

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

var callMethods = []*interp.Builtin{
	interp.Def("target.call(function, arg...)",
		"Calls a function of the target, given by name or by pointer, on the thread that last stopped, and returns its value. A string is passed as a "+
			"temporary copy. Other threads stay still and breakpoints are passed. Without debug info, cast the function to its type; "+
			"otherwise the value is the integer result register as a long, or an error where that is seen to be in doubt.",
		inEnqueue+`t.call("atoi", "42") => 42`, onTarget(call)).Effects(),
}

func call(c *interp.Call, s *Session, t *control.Target) (_ value.Value, err error) {
	fn := c.Args[0]
	if fn.Kind() == value.KString || fn.Kind() == value.KCid {
		name, _ := format.Name(fn) // it is one
		if fn, err = value.Tick(c.This, name, false); err == nil {
			fn, err = value.Load(fn)
		}
		if err != nil {
			return value.Nil, err
		}
	}
	if !fn.IsPointer() || fn.Shape().Bare.Sub.Strip().Kind != ctype.Func {
		return value.Nil, c.Wrong(0, "function or its name")
	}
	addr, err := t.Resolve(fn.N)
	if err != nil {
		return value.Nil, err
	}
	described := t.Program.PlaceAt(addr).Function()
	signature, typed := fn.Shape().Bare.Sub.Strip(), true
	switch {
	case !isUntyped(signature, described, addr != fn.N):
	case described.Valid() && !described.InAssembly(): // what an IFUNC has picked
		signature = described.AsType()
	case len(c.Args) > 1 && c.Args[1].Kind() == value.KCvalue && c.Args[1].Shape().Rep.IsFloat():
		return value.Nil, suggest.Text(errors.New("the function has no debug info, and its value may be a float"), castAdvice("double(*)(double)"))
	default:
		signature, typed = &ctype.Type{Kind: ctype.Func, Sub: t.Program.Model().Bases[ctype.Long]}, false
	}
	result, params := signature.Sub, signature.Params
	args, err := arguments(t.Program.Model(), params, c.Args[1:], params == nil || described.Variadic() || !described.Valid() || described.InAssembly())
	if err != nil {
		return value.Nil, err
	}
	var returned *target.Object
	c.Blocking(t.Wake, func() { returned, err = t.Call(addr, result, args) })
	if err != nil {
		return value.Nil, err
	}
	v, err := s.load(t, returned)
	if err == nil && !typed && v.N>>31 == 1 {
		const why = "the function was called, but with no debug info its value could be %d or %d"
		return value.Nil, suggest.Text(fmt.Errorf(why, int32(v.N), v.N), castAdvice("int(*)()"))
	}
	return v, err
}

// isUntyped reports whether a signature is just what a symbol gets when no debug info gives its type, and so is no cast of the user's.
func isUntyped(signature *ctype.Type, described dwarf.Entry, resolved bool) bool {
	if signature.Params != nil {
		return false
	}
	if described.Valid() && !resolved && described.InAssembly() && ctype.Equal(signature.Sub, described.Type()) {
		return true
	}
	return signature.Sub.Kind == ctype.Void && (resolved || !described.Valid())
}

func castAdvice(to string) string {
	return fmt.Sprintf("give its type by a cast, as in target.call((%s)target`name, ...)", to)
}

// arguments converts values as a C call would.
func arguments(model *ctype.Model, params []ctype.Field, values []value.Value, variadic bool) ([]control.Argument, error) {
	if len(params) == 1 && params[0].Type.Kind == ctype.Void {
		params = nil
	}
	if len(values) < len(params) || len(values) > len(params) && !variadic {
		return nil, fmt.Errorf("the function takes %d arguments, and %d were given", len(params), len(values))
	}
	args := make([]control.Argument, len(values))
	for i, v := range values {
		var want *ctype.Type
		if i < len(params) {
			want = params[i].Type
		}
		var err error
		if args[i], err = argument(model, want, v); err != nil {
			return nil, fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	return args, nil
}

// argument converts v to the wanted type, or if that is nil by the default promotions.
func argument(model *ctype.Model, want *ctype.Type, v value.Value) (arg control.Argument, err error) {
	pointer := model.PointerTo(model.Void)
	switch {
	case v.Kind() == value.KString && (want == nil || want.Strip().Kind == ctype.Ptr):
		return control.Argument{Type: pointer, Pointee: append(bytes.Clone(v.Str().Bytes), 0)}, nil
	case v.Kind() == value.KAggregate && want != nil && want.Strip().Reference:
		if v, err = value.Address(v, false); err != nil {
			return arg, err
		}
	case want != nil && (v.IsWide() || v.Kind() == value.KCvalue && want.Strip().Wide != ctype.Narrow):
		if bare := want.Strip(); bare.IsScalar() || bare.Wide != ctype.Narrow {
			n, err := v.Number().Convert(bare)
			return control.Argument{Type: want, Bytes: n.Bytes}, err
		}
	case v.Kind() == value.KAggregate && (want == nil || ctype.Equal(want.Strip(), v.Shape().Bare)):
		size, _ := v.Shape().Type.Sizeof()
		data, err := value.ReadBytes(v.Shape().Memory(), v.N, uint64(size))
		return control.Argument{Type: v.Shape().Type, Bytes: data}, err
	}
	switch {
	case v.Kind() != value.KCvalue || want != nil && !want.Strip().IsScalar():
		return arg, fmt.Errorf("what is %s cannot be passed here", v.Describe())
	case v.IsPointer() && v.Shape().Dom.Space.Flat != nil:
		return arg, errors.New("it points into the script's own memory, which the target cannot reach; a string is passed as a copy")
	case want != nil:
	case v.IsPointer():
		want = pointer
	case v.Shape().Rep.IsFloat():
		want = model.Bases[ctype.Double]
	default:
		want = model.Promote(model.Bases[v.Shape().Bare.Base])
	}
	bare := want.Strip()
	return control.Argument{Type: want, Bytes: ctype.NumberOf(bare, ctype.Convert(v.N, v.Shape().Rep, bare)).Bytes}, nil
}
