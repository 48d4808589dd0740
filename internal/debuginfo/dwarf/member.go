package dwarf

import (
	"fmt"

	"github.com/cqct/cqct/internal/ctype"
)

// aggregateType returns a struct or union whose members are read when they are first needed.
func (e Entry) aggregateType() *ctype.Type {
	kind, _ := e.TypeKind()
	t := ctype.Named(kind, e.tag())
	if e.IsCXX() {
		t.Class = &ctype.Class{}
	}
	if d := e.Unit.data; e.Has(AttrDeclaration) {
		t.DefineLater(func(t *ctype.Type) {
			name := t.Name
			if t.Class != nil {
				if name = "::" + name; d.LookType(kind, name) == nil && defineString(t, d.Model) {
					return
				}
			}
			if def := e.definition(kind, name); def != nil && def.Defined() {
				if t.Size, t.Align = def.Size, def.Align; def.Class != nil {
					t.Class = def.Class
				}
				t.Define(def.Fields())
			}
		})
		return t
	}
	const languageGo = 0x16
	t.Go = e.language() == languageGo
	if e.IsRust() {
		t.Rust = &ctype.Generic{}
	}
	if size := e.Attr(AttrByteSize); size.IsConstant() {
		t.Size = int64(size.N)
	}
	t.DefineLater(func(t *ctype.Type) {
		var fields []ctype.Field
		var entries []Entry
		t.Align = int64(e.Attr(attrAlignment).N)
		for c := range e.Children() {
			switch tag := c.Tag(); {
			case tag == TagMember && !c.Has(AttrDeclaration) || tag == TagInheritance:
				fields, entries = append(fields, c.member()), append(entries, c)
				t.Align = max(t.Align, int64(c.Attr(attrAlignment).N))
			case tag == tagVariantPart:
				fields = append(fields, c.variantFields()...)
			case tag == tagTemplateType && t.Rust != nil:
				t.Rust.Args = append(t.Rust.Args, c.Type())
			}
		}
		if t.Rust != nil {
			t.Rust.Path = e.RustPath()
		}
		if t.Kind == ctype.Struct {
			packing{e, entries, fields, t.Size}.placeFullWidth()
		}
		t.Define(fields)
		if t.Class != nil {
			e.describeClass(t.Class, fields)
		}
	})
	return t
}

func (e Entry) member() ctype.Field {
	f := ctype.Field{Name: e.Name(), Type: e.Type(), Inherited: e.Tag() == TagInheritance}
	switch at := e.Attr(AttrMemberLocation); {
	case at.IsConstant():
		f.Off = int64(at.N)
	case at.Present():
		r := Reader{Data: at.Block}
		op, off := r.Byte(), r.ULEB()
		if f.Off, f.NoOff = int64(off), op != opPlusUconst || r.More(); f.NoOff {
			f.Off, f.Locate = 0, Expr{at.Block, e.Unit}.virtualBase()
		}
	}
	if width := e.Attr(AttrBitSize).N; width > 64 {
		f.Off, f.Type = f.Off+int64(e.Attr(AttrDataBitOffset).N/8), undefined(fmt.Sprintf("<bit-field of %d bits, of which 64 are the most>", width))
	} else if width > 0 {
		e.bitfield(&f, int(width))
	}
	return f
}

// bitfield restates f by the byte that holds its first bit, in memory order.
func (e Entry) bitfield(f *ctype.Field, width int) {
	model, declared := e.Unit.data.Model, f.Type
	bit := 8*f.Off + int64(e.Attr(AttrDataBitOffset).N)
	if fromTop := e.Attr(AttrBitOffset); fromTop.Present() {
		// The older form counts from the most significant bit of a storage unit.
		unit, _ := declared.Sizeof()
		if size := e.Attr(AttrByteSize); size.Present() {
			unit = int64(size.N)
		}
		if declared.Strip().BigEndian() {
			bit += int64(fromTop.N)
		} else {
			bit += 8*unit - int64(fromTop.N) - int64(width)
		}
	}
	f.Off, f.Type = bit>>3, model.Bitfield(declared, width, int(bit&7))
}
