package repl

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/builtin/command"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/stdlib"
	"github.com/cqct/cqct/internal/target"
)

var (
	commandWord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z][a-z-]*$`) })
	plainWord   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w$:.+-]+$`) })
)

// starting returns, in order, the names that start with a word. They come from targets too, and only a plain one is safe on a terminal.
func starting(word string, names []string) []string {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, word) || !plainWord().MatchString(name) })
	slices.Sort(names)
	return slices.Compact(names)
}

// completeCommand is Complete for what follows a command.
func completeCommand(commands *command.Session, text string) (head string, words []string) {
	takes, fields := commands.Takes(text), strings.Fields(text)
	word := text[strings.LastIndexAny(text, " \t")+1:]
	head = strings.TrimSuffix(text, word)
	switch {
	case takes == command.Subject && (fields[0][0] == 'i' || len(fields) > 1 && fields[1] == "info" && word != "info"):
		return head, starting(word, commands.Names("info "))
	case takes == command.Subject:
		return head, starting(word, commands.Names(""))
	case takes == command.Location && !strings.Contains(text, " if ") && !strings.HasPrefix(word, "*"):
		return head, starting(word, commands.Locations(word))
	case takes == command.Nothing:
		return head, nil
	}
	word = trailingWord(text)
	head = strings.TrimSuffix(text, word)
	return head, starting(word, namesInC(commands.Scope(), head, word))
}

// namesInC lists what may follow some plain C.
func namesInC(scope target.Names, head, word string) []string {
	operand := strings.TrimSuffix(strings.TrimSuffix(head, "->"), ".")
	if operand == head {
		names := subject{names: scope}.declared(lastWord(head))
		if word == "" && !slices.Contains([]string{"struct", "union", "enum"}, lastWord(head)) {
			return command.Locals(scope)
		}
		return names
	}
	e, err := cexpr.Compile(trailingOperand(operand), scope)
	if err != nil {
		return nil
	}
	object := subject{t: e.Type}.pointee()
	l := stdlib.Of(object.t, scope.Model())
	switch {
	case l == nil:
		return object.members()
	case l.Kind >= stdlib.Pointer && l.Elem != nil && strings.HasSuffix(head, "->"):
		return subject{t: l.Elem}.members()
	}
	return l.MethodNames()
}
