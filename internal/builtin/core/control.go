package core

import (
	"errors"
	"os"
	"slices"

	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// raise returns the error whose message argument i and the rest format.
func raise(c *interp.Call, i int) error {
	msg, err := format.Append(c.Interp, nil, c.Bytes(i), c.Args[i+1:])
	if err != nil {
		return err
	}
	return interp.Raised(msg)
}

// spread returns the arguments from i on, with the last, a list, spread out.
func spread(c *interp.Call, i int) ([]value.Value, error) {
	last := c.Args[len(c.Args)-1]
	if !c.Args[0].IsProc() {
		return nil, errors.New("first argument to apply must be a procedure")
	}
	if last.Kind() != value.KList {
		return nil, errors.New("final argument to apply must be a list")
	}
	return slices.Concat(c.Args[i:len(c.Args)-1], last.List().Items), nil
}

var control = []*interp.Builtin{
	interp.DefaultErrorHandler,
	interp.DefaultInterruptHandler,
	interp.Def("error(fmt: text, v...)", "Raises an error, with a message formatted as by sprintfa.",
		`applyk(error, list, list, ["bad %d", 7]) => [ "bad 7" ]`,
		func(c *interp.Call) (value.Value, error) { return value.Nil, raise(c, 0) }),
	interp.Def("assert(cond, fmt?: text, v...)", "Raises an error, as error does, if cond is false.",
		`applyk(assert, list, list, [1 > 2, "%d is small", 1]) => [ "1 is small" ]`, func(c *interp.Call) (value.Value, error) {
			holds, err := c.Args[0].Truth()
			switch {
			case holds || err != nil:
				return value.Nil, err
			case c.Has(1):
				return value.Nil, raise(c, 1)
			}
			return value.Nil, interp.Raised("assertion failed")
		}).Extension().Guard(),
	interp.Def("fault()", "Raises the error by which an address space reports a bad address.",
		`applyk(fault, list, list, []) => [ "memory access fault" ]`,
		func(*interp.Call) (value.Value, error) { return value.Nil, value.ErrFault }),
	interp.Def("apply(f, v..., l)", "Calls f, as a tail call, on the vs and then the elements of list l.", "apply(max, 1, [5, 2]) => 5", func(c *interp.Call) (value.Value, error) {
		args, err := spread(c, 1)
		if err != nil {
			return value.Nil, err
		}
		return c.Tail(c.Args[0], args...)
	}),
	interp.Def("callfn(f, v...)", "Calls f on the vs.", "callfn(max, 1, 5) => 5", func(c *interp.Call) (value.Value, error) { return c.Tail(c.Args[0], c.Args[1:]...) }).Counted(),
	interp.Def("applyk(f, ok, fail, v..., l)", "Applies f, and returns ok(result), or fail(message) if it raises an error.",
		`applyk(div, list, list, [1, 0]) => [ "divide by zero" ]`, func(c *interp.Call) (value.Value, error) {
			args, err := spread(c, 3)
			if err != nil {
				return value.Nil, err
			}
			ok, fail := c.Args[1], c.Args[2]
			return c.Catch(c.Args[0], args, func(c *interp.Call, v value.Value, failed bool) (value.Value, error) {
				if failed {
					return c.Tail(fail, v)
				}
				return c.Tail(ok, v)
			})
		}),
	interp.Def("callcc(f)", "Calls f with the current continuation, a procedure of one argument that may be used at any time, any number of times.",
		"1 + callcc(@lambda(k) { 10 + k(100); }) => 101", func(c *interp.Call) (value.Value, error) { return c.CallCC(c.Args[0]) }).Counted(),
	interp.Def("dynamicwind(before, body, after)",
		"Calls three thunks and returns the value of body. Leaving body by a continuation or a caught error runs after; re-entering it runs before.",
		"l = []; callcc(@lambda(k) { dynamicwind(list, @lambda() { k(0); }, @lambda() { append(l, 'left); }); }); l => [ left ]",
		func(c *interp.Call) (value.Value, error) { return c.DynamicWind(c.Args[0], c.Args[1], c.Args[2]) }).Counted(),
	interp.Def("exit(status?)", "Ends the process with the low byte of status, or with 0 if that is not a cvalue.", "isprocedure(exit) => 1", func(c *interp.Call) (value.Value, error) {
		e := &interp.Exit{}
		if c.Arg(0).IsInt() {
			e.Status = int(byte(c.Args[0].N))
		}
		return value.Nil, e
	}),
	interp.Def("currentreset(v?)", "Abandons the computation silently: a script ends, and the REPL prompts again.", "isprocedure(currentreset) => 1",
		func(*interp.Call) (value.Value, error) { return value.Nil, &interp.Exit{Reset: true} }),
	interp.Def("currentreturn(v?)", "Abandons the computation silently, and ends the REPL too.", "isprocedure(currentreturn) => 1",
		func(*interp.Call) (value.Value, error) { return value.Nil, &interp.Exit{} }),
	interp.Def("currentwarning(s: text)", "Prints s and a newline on standard error.", `currentwarning("careful") => <nil>`, func(c *interp.Call) (value.Value, error) {
		c.Warn(c.String(0) + "\n")
		return value.Nil, nil
	}),
	interp.Def("getenv(name: text) -> string", "Returns an environment variable, or nil.", `getenv("NO SUCH NAME") => <nil>`, func(c *interp.Call) (value.Value, error) {
		if s, ok := os.LookupEnv(c.String(0)); ok {
			return value.String(s), nil
		}
		return value.Nil, nil
	}),
}
