package dwarf

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
)

// describeClass fills in what the C++ class e has besides its fields.
func (e Entry) describeClass(class *ctype.Class, fields []ctype.Field) {
	const passByReference, passByValue = 4, 5
	copiers, deleted := 0, 0
	for c := range e.Children() {
		switch tag := c.Tag(); {
		case tag == TagVariable, tag == TagMember && c.Has(AttrDeclaration):
			class.Statics = append(class.Statics, c.static())
		case tag == tagTemplateType, tag == tagTemplateValue:
			class.Args = append(class.Args, c.templateArgument())
		case tag == tagTemplatePack:
			for arg := range c.Children() {
				class.Args = append(class.Args, arg.templateArgument())
			}
		case tag == TagSubprogram && c.Name() == "operator*" && c.Type().Strip().Reference:
			class.Yields = c.Type().Strip().Sub
		case tag == TagSubprogram && !e.Has(attrCallingConvention):
			const inClass = 1
			copies := c.copies(e)
			if copies {
				copiers++
			}
			if copies && c.Has(attrDeleted) {
				deleted++
			} else if (copies || strings.HasPrefix(c.Name(), "~")) && !c.Has(AttrArtificial) && c.Attr(attrDefaulted).N != inClass {
				class.Pinned = true
			}
		}
	}
	// clang says how the class is passed. For gcc it follows from the Itanium ABI's rule.
	if how := e.Attr(attrCallingConvention).N; how == passByReference || how == passByValue {
		class.Pinned = how == passByReference
		return
	}
	class.Pinned = class.Pinned || copiers > 0 && deleted == copiers
	for _, f := range fields {
		class.Pinned = class.Pinned || f.IsVtablePointer() || f.Locate != nil || f.Type.IsPinned()
	}
}

// copies reports whether method e is a copy or move constructor of class.
func (e Entry) copies(class Entry) bool {
	if name, _, _ := strings.Cut(class.Name(), "<"); e.Name() != name {
		return false
	}
	params, _ := e.parameters(true)
	return len(params) == 1 && strings.TrimSuffix(strings.TrimRight(params[0], "&"), " const") == cxxname.Canonical(class.Qualified())
}

func (e Entry) templateArgument() *ctype.Type {
	if e.Tag() == tagTemplateType {
		return e.Type()
	}
	if bits, ok := e.constant(); ok {
		return &ctype.Type{Kind: ctype.Const, Sub: e.Type(), Len: int64(bits)}
	}
	return undefined("<template argument that is no type or number>")
}

// constant returns the value of a scalar that the debug info itself holds.
func (e Entry) constant() (uint64, bool) {
	v, t := e.Inherited(AttrConstValue), e.Type().Strip()
	if !t.IsScalar() {
		return 0, false
	}
	data := v.Block
	if v.IsConstant() {
		data = make([]byte, t.Rep.Size())
		ctype.PutUint(data, v.N, t.BigEndian())
	}
	if len(data) != t.Rep.Size() {
		return 0, false
	}
	return t.Decode(data), true
}

// static returns a static member as a field.
func (e Entry) static() ctype.Field {
	f := ctype.Field{Name: e.Name(), Type: e.Type(), NoOff: true, Static: "::" + e.Qualified()}
	bits, constant := e.constant()
	if constant {
		f.Type = &ctype.Type{Kind: ctype.Const, Sub: f.Type}
	}
	f.Locate = func(uint64, func(uint64, []byte) error) (uint64, error) {
		if constant {
			return bits, nil
		} else if find := e.Unit.data.Static; find != nil {
			return find(f.Static)
		}
		return 0, fmt.Errorf("%s has no address here", f.Static)
	}
	return f
}

// virtualBase returns the function that finds a base class by expression x, which reads its offset from the vtable.
func (x Expr) virtualBase() func(uint64, func(uint64, []byte) error) (uint64, error) {
	return func(object uint64, read func(uint64, []byte) error) (uint64, error) {
		return x.Value(onlyMemory{x.unit.data.File.Arch, read}, object)
	}
}

// memberPointer returns the type of a pointer to a member, as the Itanium ABI lays it out.
func (e Entry) memberPointer(depth int) *ctype.Type {
	model, sub := e.Unit.data.Model, e.subtype(depth)
	name, offset := sub.Declare("("+e.Attr(attrContainingType).Entry().Qualified()+"::*)"), model.Bases[ctype.Long]
	if sub.Strip().Kind != ctype.Func {
		return &ctype.Type{Kind: ctype.Typedef, Name: name, Sub: offset, MemberOf: e.Attr(attrContainingType).Entry().asType(depth + 1)}
	}
	word := int64(model.Ptr.Size())
	t := &ctype.Type{Kind: ctype.Struct, Name: name, Size: 2 * word, Class: &ctype.Class{}}
	t.Define([]ctype.Field{{Name: "__pfn", Type: model.PointerTo(sub)}, {Name: "__delta", Type: offset, Off: word}})
	return t
}

var stdString = cxxname.Parse("::std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char>>")

// defineString gives std::string its members, if t is that. clang leaves them to libstdc++'s
// own debug info, which is seldom installed; the library's ABI fixes them.
func defineString(t *ctype.Type, model *ctype.Model) bool {
	name, inner := strings.CutSuffix(t.Name, "::_Alloc_hider")
	if !strings.Contains(name, "basic_string") || stdString.Match(cxxname.Parse(name)) != cxxname.Exact {
		return false
	}
	char, word := model.Bases[ctype.Char], int64(model.Ptr.Size())
	data := &ctype.Type{Kind: ctype.Struct, Name: name + "::_Alloc_hider", Size: word, Class: &ctype.Class{}}
	data.Define([]ctype.Field{{Name: "_M_p", Type: model.PointerTo(char)}})
	if inner {
		t.Size = word
		t.Define(data.Fields())
		return true
	}
	t.Size, t.Class.Args, t.Class.Pinned = 2*word+16, []*ctype.Type{char}, true
	t.Define([]ctype.Field{{Name: "_M_dataplus", Type: data}, {Name: "_M_string_length", Type: model.Bases[ctype.PtrInt], Off: word},
		{Name: "_M_local_buf", Type: ctype.ArrayOf(char, 16), Off: 2 * word}, {Name: "_M_allocated_capacity", Type: model.Bases[ctype.PtrInt], Off: 2 * word}})
	return true
}

// onlyMemory is the Frame of an expression that belongs to no function.
type onlyMemory struct {
	arch *arch.Arch
	read func(uint64, []byte) error
}

var errNoFrame = errors.New("damaged debug info: the place of a member depends on a frame")

func (m onlyMemory) Read(addr uint64, p []byte) error    { return m.read(addr, p) }
func (m onlyMemory) Arch() *arch.Arch                    { return m.arch }
func (onlyMemory) Bias() uint64                          { return 0 }
func (onlyMemory) Register(int) ([]byte, error)          { return nil, errNoFrame }
func (onlyMemory) CFA() (uint64, error)                  { return 0, errNoFrame }
func (onlyMemory) FrameBase() (uint64, error)            { return 0, errNoFrame }
func (onlyMemory) ThreadLocal(uint64) (uint64, error)    { return 0, errNoFrame }
func (onlyMemory) EntryValue(int, Entry) (uint64, error) { return 0, errNoFrame }
func (onlyMemory) Locate(Entry) ([]Piece, error)         { return nil, errNoFrame }
