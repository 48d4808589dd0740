// Package interactive has the built-ins for a person at the prompt, and turns
// the declarations of all built-ins into help and into the reference page.
package interactive

import (
	"errors"

	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// Prompt is where a front end leaves its read-eval-print loop for repl to call.
type Prompt struct {
	Run func() error
}

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "The prompt", Builtins: []*interp.Builtin{
	interp.Def("help(name?)", "Prints the declaration of a built-in, given as itself or by name. "+
		"The name may also be a method, a kind of object or a topic. With no name, it lists the topics.",
		`applyk(help, list, list, ["strlne"]) => [ "there is no help on strlne" ]`, help).Extension(),
	interp.Def("repl()", "Reads, runs and shows statements from standard input until it ends. They see the top level only.",
		"isprocedure(repl) => 1", func(c *interp.Call) (value.Value, error) {
			run := interp.State[Prompt](c.Interp).Run
			if run == nil {
				return value.Nil, errors.New("this interpreter has no prompt")
			}
			return value.Nil, run()
		}).Effects(),
}}

func help(c *interp.Call) (_ value.Value, err error) {
	manual, text := Manual(c.Config.Libraries), ""
	switch v := c.Arg(0); {
	case v.IsNil():
		text = manual.Topics() + "\nhelp(\"topic\") lists a topic, and help(name) explains a function or a method.\n"
	case interp.Declaration(v) != nil:
		text = entry(interp.Declaration(v))
	case v.Kind() == value.KString:
		text, err = manual.Help(v.Str().String())
	case v.Kind() == value.KCid:
		text, err = manual.Help(v.Cid().Name)
	case v.IsProc():
		text, err = manual.Help(v.Proc().Name)
	default:
		text, err = manual.Methods(interp.MethodNames(v))
	}
	if err == nil {
		_, err = file.Print(c.Interp, []byte(text))
	}
	return value.Nil, err
}
