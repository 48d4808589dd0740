package dwarf

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
)

// The tags and attributes of variants.
const (
	tagVariant     Tag = 0x19
	tagVariantPart Tag = 0x33

	attrDiscr      Attr = 0x15
	attrDiscrValue Attr = 0x16
	attrDiscrList  Attr = 0x3d
)

// A variantPart is the part of a struct that holds one of several sets of members, as a discriminant says.
type variantPart struct {
	discriminant Entry // none if there is only one variant
	variants     []Entry
}

// variantFields returns the members of all the variants in part e. Each can be located only while its variant is held.
func (e Entry) variantFields() (fields []ctype.Field) {
	part := &variantPart{discriminant: e.Attr(attrDiscr).Entry()}
	for c := range e.Children() {
		if c.Tag() == tagVariant {
			part.variants = append(part.variants, c)
		}
	}
	for _, variant := range part.variants {
		for c := range variant.Children() {
			switch c.Tag() {
			case TagMember:
				fields = append(fields, part.field(variant, c.member()))
			case tagVariantPart:
				fields = append(fields, part.field(variant, ctype.Field{Name: "variants", Type: undefined("<variant inside a variant>")}))
			}
		}
	}
	return fields
}

func (p *variantPart) field(variant Entry, plain ctype.Field) ctype.Field {
	f := plain
	f.NoOff, f.Variant = true, true
	f.Locate = func(object uint64, read func(uint64, []byte) error) (uint64, error) {
		held, err := p.held(object, read)
		if err != nil {
			return 0, err
		}
		if held != variant {
			return 0, fmt.Errorf("there is no %s: %w", plain.Name, ctype.ErrOtherVariant)
		}
		return plain.Address(object, read)
	}
	return f
}

// held returns the variant that an object has: the one of its discriminant's value, or else the one that names no value.
func (p *variantPart) held(object uint64, read func(uint64, []byte) error) (Entry, error) {
	if !p.discriminant.Valid() && len(p.variants) == 1 {
		return p.variants[0], nil
	}
	if !p.discriminant.Valid() || slices.ContainsFunc(p.variants, func(v Entry) bool { return v.Has(attrDiscrList) }) {
		return Entry{}, errors.New("its variants are told apart in a way that cannot be read")
	}
	tag := p.discriminant.member()
	size, err := tag.Type.Sizeof()
	if err != nil || size > 16 {
		return Entry{}, fmt.Errorf("its discriminant, of type %s, cannot be read", tag.Type)
	}
	data := make([]byte, size)
	if err := read(object+uint64(tag.Off), data); err != nil {
		return Entry{}, err
	}
	var otherwise Entry
	for _, variant := range p.variants {
		switch v := variant.Attr(attrDiscrValue); {
		case !v.Present():
			otherwise = variant
		case bytes.Equal(data, v.encoded(tag.Type.Strip(), len(data))):
			return variant, nil
		}
	}
	if !otherwise.Valid() {
		return otherwise, fmt.Errorf("its discriminant, of the bytes %x, is that of no variant", data)
	}
	return otherwise, nil
}

// encoded returns a constant as an integer of type t has it in memory.
func (v Value) encoded(t *ctype.Type, size int) []byte {
	if !v.IsConstant() {
		return v.Block
	}
	n := v.N
	if width := v.unit.size(v.form); width > 0 && t.Rep.Signed() { // a negative one takes as few bytes as it needs
		n = ctype.IntRep(width, true, false).Wrap(n)
	}
	data := make([]byte, size)
	low := data[:min(size, 8)]
	if t.BigEndian() {
		low = data[size-len(low):]
	}
	ctype.PutUint(low, n, t.BigEndian())
	return data
}
