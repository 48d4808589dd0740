package cheader

import (
	"strings"
	"text/scanner"
)

// declarations are the names that some C declares outside any function.
type declarations struct {
	ordinary map[string]int // as system.declared
	tags     []string
	macros   map[string]bool // as system.macros
}

// words splits C into identifiers, literals and single characters.
func words(text string) (all []string) {
	var s scanner.Scanner
	s.Init(strings.NewReader(text))
	s.Error = func(*scanner.Scanner, string) {} // C has literals that Go has not
	for s.Scan() != scanner.EOF {
		all = append(all, s.TokenText())
	}
	return all
}

// scan reads the output of the preprocessor. It takes every name outside brackets for declared, since one that is only used there has been.
func scan(text string) declarations {
	d := declarations{ordinary: map[string]int{}, macros: map[string]bool{}}
	var code strings.Builder
	for line := range strings.Lines(text) {
		if definition, ok := strings.CutPrefix(line, "#define "); ok {
			end := strings.IndexAny(definition+" ", " (\n")
			name, body := definition[:end], definition[end:]
			d.macros[name] = !strings.HasPrefix(body, "(") && strings.TrimSpace(body) != name
		} else if name, ok := strings.CutPrefix(line, "#undef "); ok {
			delete(d.macros, strings.TrimSpace(name))
		} else if !strings.HasPrefix(line, "#") {
			code.WriteString(line)
		}
	}
	tokens := append([]string{";", ";"}, words(code.String())...)
	depth, enumDepth := 0, -1
	for i := 2; i < len(tokens); i++ {
		switch word, last := tokens[i], tokens[i-1]; {
		case word == "{" && (last == "enum" || tokens[i-2] == "enum"):
			depth++
			enumDepth = depth
		case word == "{" || word == "(" || word == "[":
			depth++
		case word == "}" || word == ")" || word == "]":
			if depth == enumDepth {
				enumDepth = -1
			}
			depth--
		case !isIdentifier(word):
		case last == "struct" || last == "union" || last == "enum":
			d.tags = append(d.tags, word)
		case depth == 0:
			d.ordinary[word] = parameters(tokens[i+1:])
		case depth == enumDepth, depth == 1 && last == "*" && tokens[i-2] == "(":
			d.ordinary[word] = notFunction
		}
	}
	return d
}

// parameters counts those of the list with which some tokens start, but for an ellipsis.
func parameters(tokens []string) int {
	if len(tokens) < 3 || tokens[0] != "(" || tokens[1] == "*" {
		return notFunction
	}
	if tokens[1] == ")" || tokens[1] == "void" && tokens[2] == ")" {
		return 0
	}
	count, depth := 1, 0
	for i := 1; depth >= 0 && i+1 < len(tokens); i++ {
		switch word := tokens[i]; {
		case word == "(":
			depth++
		case word == ")":
			depth--
		case word == "," && depth == 0 && tokens[i+1] != ".":
			count++
		}
	}
	return count
}
