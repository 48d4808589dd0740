package cxxname

import (
	"slices"
	"strings"
)

func isWord(c byte) bool {
	return c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9' || c == '_' || c == '$' || c >= 0x80
}

func tokens(s string) (all []string) {
	for i := 0; i < len(s); {
		end := i + 1
		if strings.HasPrefix(s[i:], Anonymous) {
			end = i + len(Anonymous)
		}
		for isWord(s[i]) && end < len(s) && isWord(s[end]) {
			end++
		}
		if s[i] != ' ' {
			all = append(all, s[i:end])
		}
		i = end
	}
	return all
}

var integerWords = []string{"unsigned", "signed", "short", "long", "char", "int", "__int128"}

// integer spells a run of integerWords.
func integer(words []string) string {
	var out []string
	for _, want := range integerWords {
		for _, w := range words {
			if w == want && w != "int" && (w != "signed" || slices.Contains(words, "char")) {
				out = append(out, w)
			}
		}
	}
	if len(out) == 0 || len(out) == 1 && out[0] == "unsigned" {
		out = append(out, "int")
	}
	return strings.Join(out, " ")
}

// Canonical returns one spelling for all those of a type or a template
// argument: "const long unsigned int *" becomes "unsigned long const*".
func Canonical(s string) string {
	var out []byte
	emit := func(word string) {
		if word != "" && len(out) > 0 && isWord(word[0]) && (isWord(out[len(out)-1]) || out[len(out)-1] == '>') {
			out = append(out, ' ')
		}
		out = append(out, word...)
	}
	held := []string{""} // for each open '<', a qualifier that waits for the end of its type's name
	all, starting := tokens(s), true
	for i := 0; i < len(all); i++ {
		word, top := all[i], len(held)-1
		switch {
		case word == "struct" || word == "class" || word == "enum" || word == "union":
			continue
		case starting && (word == "const" || word == "volatile"):
			held[top] = strings.TrimSpace(held[top] + " " + word)
			continue
		case slices.Contains(integerWords, word):
			from := i
			for i+1 < len(all) && slices.Contains(integerWords, all[i+1]) {
				i++
			}
			word = integer(all[from : i+1])
		case word[0] >= '0' && word[0] <= '9':
			word = strings.TrimRight(word, "uUlL")
		case word == "<":
			held = append(held, "")
		case len(word) == 1 && strings.ContainsAny(word, "*&,()[>"):
			emit(held[top])
			if held[top] = ""; word == ">" && top > 0 {
				held = held[:top]
			}
		}
		emit(word)
		starting = word == "<" || word == "," || word == "("
	}
	emit(held[0])
	return string(out)
}
