// Package cqct embeds Cinquecento, the language of the cqct command, in a Go program.
//
// An [Interp] runs scripts. The program can give it built-ins ([Interp.Func]), memory
// ([Interp.AddressSpace]) and targets ([Interp.Launch] and its kin).
package cqct

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"github.com/cqct/cqct/internal/builtin"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/lib"
)

// A Config says how an interpreter meets the world. The zero Config is ready to use.
type Config struct {
	Stdout, Stderr io.Writer // by default, the program's own
	Args           []string  // the script's name, then its arguments
	LoadPath       []string  // searched by @include, before the built-in modules
}

// An Interp is a top level, with the targets that it has opened. Use it from one goroutine
// only, Close included: the kernel ties a traced process to the thread that traces it.
// Separate interpreters may run at the same time.
type Interp struct{ m *interp.Interp }

// New returns an interpreter with all the built-ins of the cqct command.
func New(c Config) *Interp {
	if c.Args == nil {
		c.Args = []string{"-"}
	}
	return &Interp{interp.New(interp.Config{Stdout: cmp.Or[io.Writer](c.Stdout, os.Stdout), Stderr: cmp.Or[io.Writer](c.Stderr, os.Stderr),
		Args: c.Args, LoadPath: c.LoadPath, Modules: lib.Modules, Libraries: builtin.All()})}
}

// Close kills the programs that were launched, and leaves running those that were attached to.
func (in *Interp) Close() error { return in.m.Close() }

// An Error is one that a script did not catch. It wraps what a built-in returned.
type Error struct {
	Message string
	Report  string // as the command prints it: with the position, the source line and the script's stack

	cause error
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.cause }

// An Exit is the error of a script that called exit.
type Exit struct{ Status int }

func (e *Exit) Error() string { return fmt.Sprint("exit status ", e.Status) }

// run calls into the machine, which ctx can interrupt.
func (in *Interp) run(ctx context.Context, do func() (interp.Value, error)) (Value, error) {
	if err := ctx.Err(); err != nil {
		return Value{}, err
	}
	sent := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		in.m.Interrupt()
		close(sent)
	})
	v, err := do()
	if !stop() {
		<-sent
		_ = in.m.Poll() // takes an interrupt that came too late
		if errors.Is(err, interp.ErrInterrupted) {
			err = ctx.Err()
		}
	}
	if e, ok := errors.AsType[*interp.Exit](err); ok {
		err = &Exit{e.Status}
	} else if e, ok := errors.AsType[*interp.Error](err); ok {
		err = &Error{e.Msg, e.Report(), e}
	}
	if err = cmp.Or(err, in.m.Out.Flush()); err != nil {
		return Value{}, err
	}
	return Value{in, v}, nil
}

// Eval runs code, whose last semicolon may be left out, and returns its value. It fails
// with an [*Error], an [*Exit], or the error of ctx. The interpreter can be used after any of them.
func (in *Interp) Eval(ctx context.Context, code string) (Value, error) {
	return in.run(ctx, func() (interp.Value, error) {
		return in.m.Run(&syntax.Source{Name: "<eval>", Dir: ".", Text: []byte(code)}, true)
	})
}

// RunFile is Eval for a script in a file.
func (in *Interp) RunFile(ctx context.Context, path string) (Value, error) {
	source, err := in.m.ReadSource(path)
	if err != nil {
		return Value{}, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return in.run(ctx, func() (interp.Value, error) { return in.m.Run(source, false) })
}

// Define sets a top-level variable. It takes nil, a bool, an int, int64 or uint64, a float64,
// a string, a []byte, a [Value] of this interpreter, or a []any of those.
func (in *Interp) Define(name string, x any) error {
	if !regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString(name) || syntax.IsKeyword(name) {
		return fmt.Errorf("%q cannot be the name of a variable", name)
	}
	v, err := in.importValue(x)
	if err == nil {
		in.m.Define(name, v, false)
	}
	return err
}

// Func adds a built-in that takes arity arguments, or with -1 any number. It may return
// whatever Define takes. Its error is raised in the script, which can catch it.
func (in *Interp) Func(name string, arity int, fn func(args []Value) (any, error)) error {
	return in.Define(name, Value{in, interp.Func(name, func(c *interp.Call) (interp.Value, error) {
		if arity >= 0 && len(c.Args) != arity {
			return interp.Value{}, fmt.Errorf("wrong number of arguments to %s: expected %d, got %d", name, arity, len(c.Args))
		}
		args := in.exportValues(c.Args)
		if err := c.Out.Flush(); err != nil {
			return interp.Value{}, err
		}
		result, err := fn(args)
		if err != nil {
			return interp.Value{}, err
		}
		return in.importValue(result)
	})})
}
