// Package btf gives the types of Linux's own compact debug info as C types.
package btf

import (
	"bytes"
	"fmt"
	"iter"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/cqct/cqct/internal/ctype"
)

// Types is the types of a kernel, or those that one of its modules adds.
type Types struct {
	spec      *btf.Spec
	model     *ctype.Model
	made      map[btf.Type]*ctype.Type
	constants map[string]*btf.Enum
}

// New returns the types of a Spec.
func New(spec *btf.Spec, model *ctype.Model) *Types {
	return &Types{spec: spec, model: model, made: map[btf.Type]*ctype.Type{}}
}

// Parse reads the contents of a kernel's .BTF section.
func Parse(data []byte, model *ctype.Model) (*Types, error) {
	spec, err := btf.LoadSpecFromReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return New(spec, model), nil
}

// ParseModule reads the .BTF section of a module, which refers to the kernel's.
func (s *Types) ParseModule(data []byte) (*Types, error) {
	spec, err := btf.LoadSplitSpecFromReader(bytes.NewReader(data), s.spec)
	if err != nil {
		return nil, err
	}
	return &Types{spec: spec, model: s.model, made: s.made}, nil
}

func kindOf(t btf.Type) (ctype.Kind, bool) {
	switch t.(type) {
	case *btf.Struct:
		return ctype.Struct, true
	case *btf.Union:
		return ctype.Union, true
	case *btf.Enum:
		return ctype.Enum, true
	case *btf.Typedef:
		return ctype.Typedef, true
	}
	return 0, false
}

// LookType returns the first definition of a named type, or nil.
func (s *Types) LookType(kind ctype.Kind, name string) *ctype.Type {
	all, _ := s.spec.AnyTypesByName(name) // the error is that there are none
	for _, t := range all {
		if k, ok := kindOf(t); ok && k == kind {
			return s.Convert(t)
		}
	}
	return nil
}

// SymbolType returns the type of a function or a variable, or nil. Of variables, BTF has little but the per-CPU ones.
func (s *Types) SymbolType(name string) *ctype.Type {
	all, _ := s.spec.AnyTypesByName(name)
	for _, t := range all {
		switch t := t.(type) {
		case *btf.Func:
			return s.Convert(t.Type)
		case *btf.Var:
			return s.Convert(t.Type)
		}
	}
	return nil
}

// Enum returns the enum that has a constant, or nil.
func (s *Types) Enum(constant string) *ctype.Type {
	if s.constants == nil {
		s.constants = map[string]*btf.Enum{}
		for t, err := range s.spec.All() {
			if e, ok := t.(*btf.Enum); ok && err == nil {
				for _, c := range e.Values {
					if s.constants[c.Name] == nil {
						s.constants[c.Name] = e
					}
				}
			}
		}
	}
	if e := s.constants[constant]; e != nil {
		return s.Convert(e)
	}
	return nil
}

// TypeNames lists what LookType finds.
func (s *Types) TypeNames() iter.Seq2[ctype.Kind, string] {
	return func(yield func(ctype.Kind, string) bool) {
		for t, err := range s.spec.All() {
			if kind, ok := kindOf(t); err != nil || ok && t.TypeName() != "" && !yield(kind, t.TypeName()) {
				return
			}
		}
	}
}

// Convert returns a type as C has it.
func (s *Types) Convert(t btf.Type) *ctype.Type {
	if s.made[t] == nil {
		s.made[t] = &ctype.Type{Kind: ctype.Undef, Sub: ctype.Named(ctype.Typedef, fmt.Sprint("<", t, ">"))} // no sound type comes back here
		if made := s.convert(t); made != nil {
			s.made[t] = made
		}
	}
	return s.made[t]
}

func (s *Types) convert(t btf.Type) *ctype.Type {
	switch t := t.(type) {
	case *btf.Void:
		return s.model.Void
	case *btf.Int:
		return s.integer(t)
	case *btf.Float:
		return s.model.Bases[map[uint32]ctype.Base{4: ctype.Float, 8: ctype.Double, 16: ctype.LongDouble}[t.Size]]
	case *btf.Pointer:
		return s.model.PointerTo(s.Convert(t.Target))
	case *btf.Array:
		if t.Nelems == 0 {
			return ctype.ArrayOf(s.Convert(t.Type), ctype.Unknown)
		}
		return ctype.ArrayOf(s.Convert(t.Type), int64(t.Nelems))
	case *btf.Struct:
		return s.aggregate(ctype.Struct, t, t.Size, t.Members)
	case *btf.Union:
		return s.aggregate(ctype.Union, t, t.Size, t.Members)
	case *btf.Fwd:
		return s.declared(t)
	case *btf.Enum:
		return s.enum(t)
	case *btf.Typedef:
		return &ctype.Type{Kind: ctype.Typedef, Name: t.Name, Sub: s.Convert(t.Type)}
	case *btf.FuncProto:
		f := &ctype.Type{Kind: ctype.Func, Sub: s.Convert(t.Return)}
		for _, p := range t.Params {
			if _, ellipsis := p.Type.(*btf.Void); !ellipsis {
				f.Params = append(f.Params, ctype.Field{Name: p.Name, Type: s.Convert(p.Type), NoOff: true})
			}
		}
		return f
	case *btf.Const:
		return s.Convert(t.Type)
	case *btf.Volatile:
		return s.Convert(t.Type)
	case *btf.Restrict:
		return s.Convert(t.Type)
	case *btf.TypeTag:
		return s.Convert(t.Type)
	}
	return nil
}

func (s *Types) integer(t *btf.Int) *ctype.Type {
	base, signed := map[uint32]ctype.Base{1: ctype.Char, 2: ctype.Short, 4: ctype.Int, 8: ctype.LongLong}[t.Size], t.Encoding == btf.Signed
	switch {
	case t.Encoding == btf.Bool:
		return s.model.Bases[ctype.Bool]
	case t.Size == 16 && signed:
		return &ctype.Type{Kind: ctype.Basic, Name: t.Name, Wide: ctype.WideInt, Size: 16, Big: s.model.Big()}
	case t.Size == 16:
		return &ctype.Type{Kind: ctype.Basic, Name: t.Name, Wide: ctype.WideUint, Size: 16, Big: s.model.Big()}
	case t.Name == "char": // which the kernel makes unsigned since 6.2
		return &ctype.Type{Kind: ctype.Basic, Base: ctype.Char, Rep: ctype.IntRep(1, signed, s.model.Big())}
	case t.Size == 1 && signed:
		return s.model.SignedChar()
	case strings.Count(t.Name, "long") == 1:
		base = ctype.Long
	}
	if !signed {
		base = base.Unsigned()
	}
	return s.model.Bases[base]
}

func (s *Types) tag(t btf.Type) string {
	if t.TypeName() != "" {
		return t.TypeName()
	}
	id, _ := s.spec.TypeID(t)
	return fmt.Sprint("$anon_", id, "_", len(s.made))
}

func (s *Types) enum(t *btf.Enum) *ctype.Type {
	e := ctype.Named(ctype.Enum, s.tag(t))
	encoding := btf.Unsigned
	for _, c := range t.Values {
		// Before Linux 6.0 an enum had no sign of its own, and its values were ints.
		if t.Signed || t.Size == 4 && int64(c.Value) < 0 {
			encoding = btf.Signed
		}
	}
	if e.Sub = s.integer(&btf.Int{Size: t.Size, Encoding: encoding}); e.Sub == nil {
		return nil
	}
	for _, c := range t.Values {
		e.Consts = append(e.Consts, ctype.Enumerator{Name: c.Name, Bits: e.Sub.Rep.Wrap(c.Value)})
	}
	e.Define(nil)
	return e
}

func (s *Types) declared(t *btf.Fwd) *ctype.Type {
	kind := map[btf.FwdKind]ctype.Kind{btf.FwdStruct: ctype.Struct, btf.FwdUnion: ctype.Union}[t.Kind]
	if defined := s.LookType(kind, t.Name); defined != nil {
		return defined
	}
	return ctype.Named(kind, t.Name)
}

func (s *Types) aggregate(kind ctype.Kind, t btf.Type, size uint32, members []btf.Member) *ctype.Type {
	a := ctype.Named(kind, s.tag(t))
	a.Size = int64(size)
	a.DefineLater(func(a *ctype.Type) {
		fields := make([]ctype.Field, len(members))
		for i, m := range members {
			fields[i] = ctype.Field{Name: m.Name, Type: s.Convert(m.Type), Off: int64(m.Offset / 8)}
			if m.BitfieldSize > 0 {
				fields[i].Type = s.model.Bitfield(fields[i].Type, int(m.BitfieldSize), int(m.Offset%8))
			}
		}
		a.Define(fields)
	})
	return a
}
