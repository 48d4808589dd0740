package main

import (
	"bytes"
	"fmt"
	"os"
)

// declarations returns about size bytes of @names source, as dense as a
// compiler's debug info gives, and a Lua program that builds the same as tables.
func declarations(size int) (names, lua []byte) {
	var c, l bytes.Buffer
	types := []string{"int", "unsigned long", "char", "uint32", "unsigned short", "double"}
	c.WriteString("ns = @names clp64le {\n")
	l.WriteString("types, syms = {}, {}\n")
	for i := 0; c.Len() < size; i++ {
		fmt.Fprintf(&c, "typedef struct s%d s%[1]d_t;\nstruct s%[1]d {\n", i)
		fmt.Fprintf(&l, ";(function() types.s%d_t = {'struct s%[1]d'}\ntypes['struct s%[1]d'] = {size = 120,\n", i)
		for f := range 10 {
			fmt.Fprintf(&c, "\t@%#x %s field%d;\n", 8*f, types[(i+f)%len(types)], f)
			fmt.Fprintf(&l, "{%#x, '%s', 'field%d'},\n", 8*f, types[(i+f)%len(types)], f)
		}
		fmt.Fprintf(&c, "\t@0x50 struct s%d *next;\n\t@0x58 char name[16];\n\t@0x68 int (*call)(s%[1]d_t *self, int n);\n"+
			"\t@@896 unsigned int flag : 3;\n\t@0x78;\n};\nenum e%[2]d { A%[2]d = 0, B%[2]d = 1, C%[2]d = 7 };\n"+
			"@%#[3]x s%[2]d_t var%[2]d;\n@%#[3]x int func%[2]d(s%[2]d_t *p, char *text);\n", i/2, i, 0x400000+128*i)
		fmt.Fprintf(&l, "{0x50, {'struct s%d'}, 'next'}, {0x58, {'char', 16}, 'name'}, {0x68, {'int', {'s%[1]d_t'}, 'int'}, 'call'},\n"+
			"{896, 'unsigned int', 'flag', 3}}\ntypes['enum e%[2]d'] = {A%[2]d = 0, B%[2]d = 1, C%[2]d = 7}\n"+
			"syms.var%[2]d = {%#[3]x, 's%[2]d_t'}\nsyms.func%[2]d = {%#[3]x, {'int', {'s%[2]d_t'}, {'char'}}} end)()\n", i/2, i, 0x400000+128*i)
	}
	c.WriteString("};\nprintf(\"size %d\\n\", sizeof(ns`var1000));\n")
	l.WriteString("print('size ' .. types['struct s1000'].size)\n")
	return c.Bytes(), l.Bytes()
}

func load() {
	ours, theirs := best(50, "cqct -e 1", "lua5.4 -e 'print(1)'", "1")
	row("start-up", "Lua", ours, theirs)
	names, lua := declarations(10 << 20)
	check(os.WriteFile("names.cqct", names, 0o644))
	check(os.WriteFile("names.lua", lua, 0o644))
	ours, theirs = best(3, "cqct names.cqct", "lua5.4 names.lua", "size 120")
	row("10 MB of @names", "Lua", ours, theirs)
}
