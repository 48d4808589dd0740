package debuginfo

import (
	"cmp"
	"iter"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
)

// A Describer has types for a module that DWARF does not describe, as BTF does for a kernel. A lookup gives nil for what it lacks.
type Describer interface {
	LookType(kind ctype.Kind, name string) *ctype.Type
	SymbolType(name string) *ctype.Type
	// Enum returns the enum that has a constant.
	Enum(constant string) *ctype.Type
	TypeNames() iter.Seq2[ctype.Kind, string]
}

// SetDebugFile names the module's debug file, or with nil says that there is none to look for.
func (m *Module) SetDebugFile(f *objfile.File) {
	m.read().searched, m.read().debug, m.read().debugErr = true, f, m.File.Absent
}

// describedConstant finds an enum constant in the modules' Describers.
func describedConstant(modules []*Module, name string) *Variable {
	for _, m := range modules {
		if m.Describer == nil || m.DWARF() != nil {
			continue
		}
		enum := cmp.Or(m.Describer.Enum(name), &ctype.Type{})
		if i := slices.IndexFunc(enum.Consts, func(c ctype.Enumerator) bool { return c.Name == name }); i >= 0 {
			return &Variable{Name: name, Module: m, Type: &ctype.Type{Kind: ctype.Const, Sub: enum}, Addr: enum.Consts[i].Bits, Fixed: true}
		}
	}
	return nil
}
