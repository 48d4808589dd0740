package native

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// An invariant that includes a header has its own copy of each static function and constant there, and may call or read that.
// But its address must be that of the program's copy, which is what the program has stored. The assembler would settle
// it, so the compiler's output is edited first: each use of the address names a symbol that is left for the resolver.

// programsCopy starts the name of such a symbol.
const programsCopy = "cqct.program."

// sharedStatics returns the symbols of an object's own copies of what the program has from the same header.
func (o *object) sharedStatics(place *debuginfo.Place) (symbols []string) {
	own := o.program.Modules()[0]
	for _, s := range o.file.Symbols() {
		if s.Global || s.Type != elf.STT_FUNC && s.Type != elf.STT_OBJECT || strings.Contains(s.Name, ".") {
			continue
		}
		headers := slices.DeleteFunc(declaringFiles(own, s.Name), func(file string) bool { return sameFile(file, o.path) })
		fromHeader := func(file string) bool {
			return slices.ContainsFunc(headers, func(header string) bool { return filepath.Base(header) == filepath.Base(file) })
		}
		has := func(m *debuginfo.Module) bool {
			return m != nil && m.Symbols(s.Name) != nil && slices.ContainsFunc(declaringFiles(m, s.Name), fromHeader)
		}
		if len(headers) > 0 && (has(place.Module) || has(place.Modules()[0])) {
			symbols = append(symbols, s.Name)
		}
	}
	return symbols
}

// declaringFiles returns the source files that define a module's statics of some symbol.
func declaringFiles(m *debuginfo.Module, symbol string) (files []string) {
	if m.DWARF() == nil {
		return nil
	}
	for n := range m.DWARF().Lookup(cxxname.Key(cxxname.Demangle(symbol))) {
		if file := n.Inherited(dwarf.AttrDeclFile).FileOf(); file != "" && isStatic(n) {
			files = append(files, file)
		}
	}
	return files
}

// gcc and clang take a local symbol's address in these two ways, with any offset before or after it.
var (
	addressInCode = regexp.MustCompile(`^\s+leaq\s+((?:-?\d+\+)?)([\w$]+)((?:[-+]\d+)?)\(%rip\), (%\w+)`)
	addressInData = regexp.MustCompile(`^\s+\.quad\s+([\w$]+)((?:[-+]\d+)?)\s*(#.*)?$`)
	sectionStart  = regexp.MustCompile(`^\s+\.(section|text|data|bss)\b\s*(\S*)`)
)

// redirect returns assembly in which the addresses of some symbols are those of the program's copies, and whether any is taken.
func redirect(assembly string, symbols []string) (_ string, changed bool) {
	var out, slots strings.Builder
	inDebugInfo := false
	for line := range strings.SplitSeq(assembly, "\n") {
		if m := sectionStart.FindStringSubmatch(line); m != nil {
			inDebugInfo = strings.HasPrefix(m[2], ".debug")
		}
		if m := addressInCode.FindStringSubmatch(line); m != nil && slices.Contains(symbols, m[2]) {
			slot := fmt.Sprint(".Lcqct", slots.Len())
			fmt.Fprintf(&slots, "%s:\t.quad %s%s%s%s\n", slot, m[1], programsCopy, m[2], m[3])
			line, changed = fmt.Sprintf("\tmovq %s(%%rip), %s", slot, m[4]), true
		}
		if m := addressInData.FindStringSubmatch(line); m != nil && slices.Contains(symbols, m[1]) && !inDebugInfo {
			line, changed = "\t.quad "+programsCopy+m[1]+m[2], true
		}
		out.WriteString(line + "\n")
	}
	return out.String() + "\t.data\n\t.balign 8\n" + slots.String(), changed
}

// resolveCopy returns the address of the program's copy of a header's static. If it has none that a pointer could hold, the image's own will do.
func (r *resolver) resolveCopy(m *image, symbol string) (uint64, error) {
	d, err := r.find(symbol)
	if d == nil && err != nil { // the place's own file has only inlined it
		d, err = r.findElsewhere(symbol)
	}
	if err != nil {
		return 0, err
	}
	if d != nil && !d.Global && (!d.IsFunc() || d.module.PlaceAt(d.addr()).Uncallable() == nil) {
		return d.addr(), nil
	}
	return m.bias + m.file.Named(symbol)[0].Addr, nil
}
