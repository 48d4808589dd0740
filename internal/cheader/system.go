package cheader

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/suggest"
)

// A system is what the headers that ours includes declare. Ours includes them first, so it does not matter whether its user does too.
type system struct {
	includes string

	// What can be relied on.
	types    map[key]*node
	declared map[string]int // how many parameters each function has; notFunction for any other name

	// What must be avoided, which is more, since _GNU_SOURCE and C++ add to it.
	ordinary, tags map[string]bool
	macros         map[string]bool // true for one that changes a bare name, and not only a call
}

const notFunction = -1

var standardHeaders = []string{"assert.h", "pthread.h", "stdarg.h", "stdbool.h", "stddef.h", "stdint.h", "stdio.h", "stdlib.h", "string.h"}

// otherHeaders are included if the program has a type from one of some files, or from themselves.
var otherHeaders = map[string][]string{
	"dirent.h": nil, "glob.h": nil, "grp.h": nil, "locale.h": nil, "netdb.h": nil, "netinet/in.h": nil, "poll.h": nil, "pwd.h": nil, "regex.h": nil,
	"semaphore.h": nil, "setjmp.h": nil, "termios.h": {"termios-struct.h"}, "sys/epoll.h": nil, "sys/socket.h": nil, "sys/time.h": nil, "sys/un.h": nil,
	"sys/utsname.h": nil, "sys/resource.h": {"struct_rusage.h"}, "sys/stat.h": {"struct_stat.h"}, "sys/uio.h": {"struct_iovec.h"},
	"signal.h": {"sigaction.h", "siginfo.h", "siginfo_t.h", "stack_t.h", "sig_atomic_t.h"}, "wchar.h": {"mbstate_t.h", "wint_t.h"},
}

// systemDirectory matches where a C library or a compiler has its headers, in a sysroot too.
var systemDirectory = regexp.MustCompile(`/usr/(lib/musl/|[\w-]+-linux-\w+/)?include/|/lib(64)?/(gcc|gcc-cross|clang)/.*include|^/nix/store/.*/include/`)

func isSystemPath(path string) bool { return systemDirectory.MatchString(path) }

// systemHeaders returns those that the header includes.
func (g *graph) systemHeaders() []string {
	used := map[string]bool{}
	for path, system := range g.system {
		used[filepath.Base(path)] = used[filepath.Base(path)] || system
	}
	var more []string
	for header, parts := range otherHeaders {
		if used[filepath.Base(header)] || slices.ContainsFunc(parts, func(part string) bool { return used[part] }) {
			more = append(more, header)
		}
	}
	slices.Sort(more)
	return slices.Concat(standardHeaders, more)
}

// systemFlag matches a flag that can change what the system's headers declare in C. The first few may have their value apart.
var systemFlag = regexp.MustCompile(`^(?:(-D|-U|-isysroot|--sysroot|-target)(.*)|-std=(?:c|gnu|iso)\d.*|-ansi|-pthread|-m32|-m64|--target=.*)$`)

// SystemFlags returns those of the flags for C or C++ that belong in Options.Compiler.
func SystemFlags(flags []string) (kept []string) {
	valueIsNext := false
	for _, flag := range flags {
		match := systemFlag.FindStringSubmatch(flag)
		if valueIsNext || match != nil {
			kept = append(kept, flag)
		}
		valueIsNext = !valueIsNext && match != nil && match[1] != "" && match[2] == ""
	}
	return kept
}

// askSystem has a compiler read some headers.
func askSystem(compiler, headers []string) (_ *system, err error) {
	s := &system{types: map[key]*node{}, ordinary: map[string]bool{"std": true, "nullptr_t": true}, tags: map[string]bool{"std": true}}
	for _, h := range headers {
		s.includes += "#include <" + h + ">\n"
	}
	dir, err := os.MkdirTemp("", "cqct-header-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	library := filepath.Join(dir, "system.so")
	runs := [][]string{
		{"-E", "-P", "-dD"},
		{"-E", "-P", "-dD", "-O2", "-D_GNU_SOURCE"},
		{"-g", "-gno-split-dwarf", "-fno-lto", "-fno-eliminate-unused-debug-types", "-fPIC", "-shared", "-nostdlib", "-o", library},
	}
	outputs, errs := make([]string, len(runs)), make([]error, len(runs))
	var all sync.WaitGroup
	for i, flags := range runs {
		all.Go(func() { outputs[i], errs[i] = run(slices.Concat(compiler, flags), s.includes+"int cqct_anchor;\n") })
	}
	all.Wait()
	for _, err := range errs {
		if err != nil {
			return nil, err
		}
	}
	plain, widest := scan(outputs[0]), scan(outputs[1])
	s.declared, s.macros = plain.ordinary, widest.macros
	for name, changesName := range plain.macros {
		s.macros[name] = s.macros[name] || changesName
	}
	for name := range widest.ordinary {
		s.ordinary[name] = true
	}
	for _, name := range widest.tags {
		s.tags[name] = true
	}
	return s, s.readTypes(library)
}

func run(command []string, source string) (string, error) {
	cmd := exec.Command(command[0], slices.Concat(command[1:], []string{"-w", "-x", "c", "-"})...)
	var complaints bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(source), &complaints
	output, err := cmd.Output()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		return "", fmt.Errorf("%s cannot compile the system's headers: %s", command[0], bytes.TrimSpace(complaints.Bytes()))
	}
	if err != nil {
		return "", suggest.Text(fmt.Errorf("cannot learn what the system's headers declare, since there is no compiler %s: %w", command[0], err),
			"install one, or name it in $CC")
	}
	return string(output), nil
}

func (s *system) readTypes(library string) error {
	p, err := debuginfo.Open(library, &objfile.Finder{})
	if err != nil {
		return err
	}
	m := p.Modules()[0]
	if m.DWARF() == nil {
		return errors.New("the compiler wrote no debug info for the system's headers")
	}
	g := newGraph(p)
	g.loadModule(m)
	for _, n := range g.named {
		if known := s.types[n.key()]; known == nil || known.incomplete {
			s.types[n.key()] = n
		}
	}
	return nil
}

// counterpart returns the system's declaration of one of the program's types, or nil. If the program took its own from a system,
// that may have been another release, and the layout must do. A FILE is only ever handed back to the library.
func (s *system) counterpart(t *node) *node {
	theirs := s.types[t.key()]
	if theirs == nil || strings.HasPrefix(t.name, "__va_list") { // which the compiler has, but under no name that can be written
		return nil
	}
	sameSize := t.bare().kind == theirs.bare().kind && t.sizeof() == theirs.sizeof()
	if t.fromSystem && (t.bare().incomplete || t.bare().name == "_IO_FILE" || sameLayout(t, theirs, 0)) {
		return theirs
	}
	if (t.bare().incomplete || sameSize) && newMerger().equal(theirs, t) {
		return theirs
	}
	if t.kind == typedef && t.bare().kind == base && t.bare().name == theirs.bare().name {
		return theirs
	}
	return nil
}

// sameLayout compares two types, but not what they point at. _GNU_SOURCE takes the underscores from some members' names.
func sameLayout(a, b *node, depth int) bool {
	if a.sizeof() != b.sizeof() {
		return false
	}
	a, b = a.element(), b.element()
	same := func(x, y member) bool {
		sameName := strings.TrimLeft(x.name, "_") == strings.TrimLeft(y.name, "_")
		return sameName && x.first == y.first && x.width == y.width && sameLayout(x.t, y.t, depth+1)
	}
	return a.kind == b.kind && depth < deepest && slices.EqualFunc(a.members, b.members, same)
}
