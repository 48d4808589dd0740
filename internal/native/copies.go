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
	"github.com/cqct/cqct/internal/suggest"
)

// refuseCopies fails if an object uses its own copy of a static variable, which it has from one of the program's files.
func (o *object) refuseCopies(place *debuginfo.Place) error {
	files := map[string]string{}
	for _, u := range o.program.Modules()[0].DWARF().Units() {
		o.findStatics(u.Root(), place, files)
	}
	if len(files) == 0 {
		return nil
	}
	// The optimiser leaves no trace of a variable that is only read, and the linker none of one that is not used.
	plain, err := compile(o.path, append(slices.Clone(o.flags), "-O0", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"), place)
	if err != nil {
		return err
	}
	for _, s := range plain.file.Symbols() {
		name := plainName(s.Name)
		changes := func(section *elf.Section) bool {
			return (section.Name == ".data" || section.Name == ".bss") && s.Addr-section.Addr < section.Size
		}
		if file := files[name]; file != "" && !s.Global && s.Type == elf.STT_OBJECT && slices.ContainsFunc(plain.file.Sections, changes) {
			return suggest.Text(fmt.Errorf("%s includes the definition of the static %s, and so would check a copy of its own", o.path, name),
				"leave out "+file+", and declare what the check needs as extern, or include <cqct/program.h>")
		}
	}
	return nil
}

// findStatics notes, by their names, the files of the variables in a scope that may be static and that the place's unit has too.
func (o *object) findStatics(scope dwarf.Entry, place *debuginfo.Place, files map[string]string) {
	for e := range scope.Children() {
		if e.Tag() != dwarf.TagVariable {
			o.findStatics(e, place, files)
			continue
		}
		file := e.Attr(dwarf.AttrDeclFile).FileOf()
		if file == "" || place.Unit == nil || strings.HasPrefix(file, "/usr/") || sameFile(file, o.path) || !isStatic(dwarf.Named{Entry: e}) {
			continue
		}
		if slices.ContainsFunc(place.Unit.Lines().Files, func(known string) bool { return filepath.Base(known) == filepath.Base(file) }) {
			files[e.Name()] = filepath.Base(file)
		}
	}
}

var enclosing = regexp.MustCompile(`^.*(::|\.)`)

// plainName returns a variable's name in the source. A compiler adds a number or the function's name to one that is local.
func plainName(symbol string) string {
	name := cxxname.Demangle(symbol)
	if before, number, ok := strings.Cut(name, "."); ok && strings.Trim(number, "0123456789") == "" {
		return before
	}
	return enclosing.ReplaceAllString(name, "")
}
