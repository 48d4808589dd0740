package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A leaf is a number that a call passes or returns, named by a C expression.
type leaf struct {
	path, value string
	float       bool
	unused      bool // the function does not look at it
}

// An operand is a parameter or a result.
type operand struct {
	typ, init string
	leaves    []leaf
	prints    []string // the same leaves in the program's own language
	pinned    bool     // it has a destructor
}

// A signature is a function that is called once.
type signature struct {
	name       string
	leaves     []leaf // of the parameters
	result     []leaf // with paths from v
	scalar     bool   // the result is
	resultUsed bool
}

// A signatureWriter writes a program whose functions have random signatures, and print what they are given and return.
type signatureWriter struct {
	*rand.Rand
	language    string // "c", "cc" or "rs"
	types, code strings.Builder
	calls       strings.Builder
	structs     int
	functions   []signature
}

var scalarTypes = []struct {
	c, rust string
	bits    int
}{{"signed char", "i8", -8}, {"unsigned char", "u8", 8}, {"short", "i16", -16}, {"int", "i32", -32}, {"int", "i32", -32}, {"unsigned", "u32", 32},
	{"long", "i64", -64}, {"long", "i64", -64}, {"bool", "bool", 1}, {"float", "f32", 0}, {"double", "f64", 0}}

func (w *signatureWriter) either(c, rust string) string {
	if w.language == "rs" {
		return rust
	}
	return c
}

// scalar makes a number. Most are hidden from the optimiser.
func (w *signatureWriter) scalar(path string) operand {
	t := scalarTypes[w.IntN(len(scalarTypes))]
	l := leaf{path: path, value: "1", float: t.bits == 0}
	switch {
	case l.float:
		l.value = fmt.Sprint(w.IntN(9000)+1, ".5")
	case t.bits > 1:
		l.value = fmt.Sprint(w.Uint64()>>(64-t.bits) | 2)
	case t.bits < 0:
		l.value = fmt.Sprint(int64(w.Uint64())>>(64+t.bits) | 2)
	}
	o := operand{typ: w.either(t.c, t.rust), init: l.value, leaves: []leaf{l}, prints: []string{path}}
	if t.bits == 1 {
		o.init = "true"
	}
	if w.IntN(6) > 0 {
		o.init = w.either(fmt.Sprintf("({ volatile %s h = %s; (%[1]s)h; })", t.c, o.init), fmt.Sprintf("black_box(%s)", o.init))
	}
	if t.bits == 1 {
		o.prints[0] = w.either(path, path+" as u8")
	}
	return o
}

func (w *signatureWriter) structure(path string) operand {
	w.structs++
	o := operand{typ: fmt.Sprint("S", w.structs)}
	var members, inits []string
	for i := range 1 + w.IntN(4) {
		name := fmt.Sprint("m", i)
		m := w.scalar(path + "." + name)
		members = append(members, w.either(m.typ+" "+name+";", name+": "+m.typ+","))
		inits = append(inits, w.either("", name+": ")+m.init)
		o.leaves, o.prints = append(o.leaves, m.leaves...), append(o.prints, m.prints...)
	}
	body, values := strings.Join(members, " "), "{"+strings.Join(inits, ", ")+"}"
	switch w.language {
	case "c":
		fmt.Fprintf(&w.types, "typedef struct { %s } %s;\n", body, o.typ)
		o.init = "(" + o.typ + ")" + values
	case "cc":
		if w.IntN(3) == 0 { // so it is passed by address
			o.pinned = true
			body += " ~" + o.typ + "() { sink = 0; }"
		}
		fmt.Fprintf(&w.types, "struct %s { %s };\n", o.typ, body)
		o.init = o.typ + values
	default:
		fmt.Fprintf(&w.types, "pub struct %s { %s }\n", o.typ, body)
		o.init = o.typ + values
	}
	return o
}

func (w *signatureWriter) text(path string) operand {
	s := string(rune('a'+w.IntN(26))) + strings.Repeat("x", w.IntN(30))
	first, length := fmt.Sprint(s[0]), fmt.Sprint(len(s))
	switch {
	case w.language == "rs":
		return operand{"&str", fmt.Sprintf("black_box(%q)", s), []leaf{{path: path + ".length", value: length}, {path: path + ".data_ptr[0]", value: first}},
			[]string{path + ".len()", path + ".as_bytes()[0]"}, false}
	case w.language == "cc" && w.IntN(2) == 0:
		return operand{"std::string", fmt.Sprintf("%q", s), []leaf{{path: path + "._M_string_length", value: length}}, []string{path + ".size()"}, false}
	}
	return operand{"const char *", fmt.Sprintf("%q", s), []leaf{{path: path + "[0]", value: first}}, []string{path + "[0]"}, false}
}

// print returns statements that print an operand's leaves.
func (w *signatureWriter) print(function string, o operand) (code string) {
	for i, l := range o.leaves {
		c := fmt.Sprintf(`printf("said %s %s %%ld\n", (long)%s);`, function, l.path, o.prints[i])
		if l.float {
			c = fmt.Sprintf(`printf("said %s %s %%g\n", %s);`, function, l.path, o.prints[i])
		}
		code += "\t" + w.either(c, fmt.Sprintf(`println!("said %s %s {}", %s);`, function, l.path, o.prints[i])) + "\n"
	}
	return code
}

func (w *signatureWriter) function() {
	f := signature{name: fmt.Sprint("fn", len(w.functions)), scalar: w.IntN(3) > 0, resultUsed: w.IntN(3) > 0}
	var params, args []string
	body := ""
	for i := range 1 + w.IntN(8) {
		name := fmt.Sprint("p", i)
		o := []func(string) operand{w.scalar, w.scalar, w.scalar, w.structure, w.structure, w.text}[w.IntN(6)](name)
		params, args = append(params, w.either(o.typ+" "+name, name+": "+o.typ)), append(args, o.init)
		used := w.IntN(5) > 0 || o.pinned // or g++ would leave the object unwritten, which nothing shows
		if used {
			body += w.print(f.name, o)
		}
		for _, l := range o.leaves {
			l.unused = !used
			f.leaves = append(f.leaves, l)
		}
	}
	result := w.scalar("v")
	if !f.scalar {
		result = w.structure("v")
	}
	f.result = result.leaves
	linkage := []string{"static", "static", ""}[w.IntN(3)]
	if w.language == "c" && w.IntN(8) == 0 && f.scalar {
		linkage += " __attribute__((ms_abi))"
	}
	fmt.Fprintf(&w.code, "%s\n{\n\t%s\n%s\treturn %s;\n}\n",
		w.either(fmt.Sprintf("%s __attribute__((noinline)) %s %s(%s)", linkage, result.typ, f.name, strings.Join(params, ", ")),
			fmt.Sprintf("#[inline(never)] fn %s(%s) -> %s", f.name, strings.Join(params, ", "), result.typ)),
		w.either("sink = 1;", "black_box(1);"), body, result.init)
	call := fmt.Sprintf("%s(%s);\n", f.name, strings.Join(args, ", "))
	if f.resultUsed {
		call = "{ " + w.either(result.typ, "let") + " v = " + call + w.print(f.name, result) + "}\n"
	}
	w.calls.WriteString(call)
	w.functions = append(w.functions, f)
}

func (w *signatureWriter) program(functions int) string {
	for range functions {
		w.function()
	}
	head := map[string]string{
		"c":  "#include <stdbool.h>\n#include <stdio.h>\nvolatile int sink;\n",
		"cc": "#include <stdio.h>\n#include <string>\nvolatile int sink;\n",
		"rs": "#![allow(warnings)]\nuse std::hint::black_box;\n",
	}[w.language]
	return head + w.types.String() + w.code.String() + w.either("int main()", "fn main()") + "\n{\n" + w.calls.String() + "}\n"
}
