package control

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/whole"
)

// A Call is a frame as a report shows it. It stays good after the target has run.
type Call struct {
	Function string `json:"function"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Args     Args   `json:"args"`

	// Origin says what names generated code, and Guess that the name may be wrong.
	Origin string `json:"origin,omitempty"`
	Guess  bool   `json:"guess,omitempty"`

	Path   string `json:"-"` // of the source file
	PC     uint64 `json:"-"`
	Module string `json:"-"`
}

// Args is the parameters of a call with their values, in order. In JSON it is an object.
type Args [][2]string

// MarshalJSON keeps the order of the parameters.
func (args Args) MarshalJSON() ([]byte, error) {
	members := make([]string, len(args))
	for i, arg := range args {
		name, _ := json.Marshal(arg[0]) // a string always encodes
		value, _ := json.Marshal(arg[1])
		members[i] = string(name) + ":" + string(value)
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

// Describe returns the frame for a report.
func (f *Frame) Describe() Call {
	c := Call{Function: cmp.Or(f.Name(), "??"), File: f.File(), PC: f.PC(), Origin: f.Origin, Guess: f.Guess}
	if c.Path, c.Line = f.Line(); f.Module != nil {
		c.Module = f.Module.Name()
	}
	for _, s := range f.Arguments() {
		printer := show.Printer{Mem: f, OneLine: true}
		switch t := s.Type.Strip(); {
		case errors.Is(s.Missing, dwarf.ErrOptimisedOut):
			c.Args = append(c.Args, [2]string{s.Name, "<optimised out>"})
		case s.Missing != nil:
			c.Args = append(c.Args, [2]string{s.Name, "<" + s.Missing.Error() + ">"})
		case t.IsAggregate() || t.Reference && t.Sub.Strip().IsAggregate():
			c.Args = append(c.Args, [2]string{s.Name, show.Brief(f, f.Model(), s.Object)})
		default:
			c.Args = append(c.Args, [2]string{s.Name, printer.Object(s.Object)})
		}
	}
	return c
}

// String returns the call as a line of a backtrace.
func (c Call) String() string {
	args := make([]string, len(c.Args))
	for i, arg := range c.Args {
		args[i] = arg[0] + "=" + arg[1]
	}
	where := fmt.Sprintf("at %s:%d", c.File, c.Line)
	if c.File == "" {
		where = strings.TrimSuffix(fmt.Sprintf("at %#x in %s", c.PC, c.Module), " in ")
	}
	if c.Guess {
		where += " (a guess: " + c.Origin + ")"
	} else if c.Origin != "" {
		where += " (" + c.Origin + ")"
	}
	return show.Safe(fmt.Sprintf("%s(%s) %s", c.Function, strings.Join(args, ", "), where))
}

// HasSource reports whether the frame has a line, in a file that is at hand.
func (f *Frame) HasSource() bool {
	path, line := f.Line()
	info, err := os.Stat(path)
	return line > 0 && err == nil && info.Mode().IsRegular()
}

// Source returns the call's line of source, or "" if its file cannot be read.
func (c Call) Source() string {
	if lines := SourceLines(c.Path); c.Line > 0 && c.Line <= len(lines) {
		return show.Safe(strings.TrimSpace(lines[c.Line-1]))
	}
	return ""
}

// SourceLines returns those of a file that the debug info names, or nil if it cannot be read.
func SourceLines(path string) []string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // it could be a pipe
		return nil
	}
	text, _ := whole.ReadFile(path, whole.MaxInput)
	return strings.Split(string(text), "\n")
}
