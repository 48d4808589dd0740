package cheader

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

func set(words string) map[string]bool {
	all := map[string]bool{}
	for _, word := range strings.Fields(words) {
		all[word] = true
	}
	return all
}

var (
	// keywords cannot be names in either language.
	keywords = set(`auto break case char const continue default do double else enum extern float for goto if inline int long register
		restrict return short signed sizeof static struct switch typedef union unsigned void volatile while asm typeof bool true false
		static_assert linux unix i386 defined _Float16 _Float32 _Float64 _Float128 _Float32x _Float64x __int128_t __uint128_t __float128`)
	// cxxKeywords can be in C, or could before C23.
	cxxKeywords = set(`alignas alignof and and_eq bitand bitor catch char8_t char16_t char32_t class compl concept consteval constexpr
		constinit const_cast co_await co_return co_yield decltype delete dynamic_cast explicit export friend mutable namespace new
		noexcept not not_eq nullptr operator or or_eq private protected public reinterpret_cast requires static_cast template this
		thread_local throw try typeid typename using virtual wchar_t xor xor_eq`)
	// invariants are what an invariant itself defines, or has from <cqct/check.h>.
	invariants = set(`check main cqct_fail cqct_failed cqct_failing cqct_format`)
)

// names are those that the header has given out.
type names struct {
	*system
	placed bool // the header is for one source file

	ordinary map[string]bool // to variables, functions, typedefs and constants
	typedefs map[string]*node
	tags     map[string]bool
	members  map[string]bool

	clashing map[string]bool   // those that mean several things in the program
	aliases  []string          // those that the system has too, and that a macro makes the program's
	notes    map[string]string // why each name that is not the program's own was given
}

// nameAll names types and symbols, which come in the order of their claims. The place's own come before all others.
func nameAll(sys *system, types []*node, symbols []*symbol, placed bool) *names {
	x := &names{system: sys, placed: placed, ordinary: map[string]bool{}, typedefs: map[string]*node{}, tags: map[string]bool{}, members: map[string]bool{},
		clashing: map[string]bool{}, notes: map[string]string{}}
	for _, t := range types {
		t.system = sys.counterpart(t)
	}
	for _, claim := range []claim{ownClaim, globalClaim, staticClaim} {
		for _, s := range symbols {
			if s.claim() == claim {
				x.nameSymbol(s)
			}
		}
		for _, t := range types {
			if t.own && claim == ownClaim || !t.own && claim == globalClaim {
				x.nameOrdinary(t)
			}
		}
	}
	for _, t := range types {
		if t.isTagged() && t.name != "" {
			x.nameTag(t)
		}
	}
	for _, t := range types {
		if t.kind == typedef && t.system == nil {
			x.lendName(t)
		}
	}
	return x
}

// onlyInC is how the header spells a name that C++ has with an underscore after it.
func onlyInC(name string) string { return "CQCT_NAME(" + name + ")" }

func fileOf(u *dwarf.Unit) string {
	if u.Root().Tag() != dwarf.TagCompileUnit {
		return "a header"
	}
	return filepath.Base(u.Name())
}

// reserved reports whether a name can stand nowhere in the header.
func (x *names) reserved(name string) bool { return keywords[name] || x.macros[name] }

// take returns the name in the header of a variable, a function, a typedef or a constant. If it is visible, it hides the system's.
func (x *names) take(name string, u *dwarf.Unit, visible bool) string {
	_, isMacro := x.macros[name]
	spelt, why := name, ""
	switch {
	case keywords[name] || invariants[name]:
		spelt, why = name+"_", "that name is reserved"
	case isMacro:
		spelt, why = name+"_", "that is a macro of the system's"
	case x.system.ordinary[name]:
		spelt, why = "cqct_"+name, "the system has that name too"
		if visible && !x.system.tags[name] && !x.ordinary[spelt] {
			x.aliases = append(x.aliases, name)
		}
	}
	spelt = x.unique(x.ordinary, spelt, name, why, u)
	if cxxKeywords[spelt] {
		return onlyInC(spelt)
	}
	return spelt
}

// unique takes a name, with a number after it if need be, and notes why if that is not the original.
func (x *names) unique(taken map[string]bool, wanted, original, why string, u *dwarf.Unit) string {
	spelt := wanted
	for i := 2; taken[spelt]; i++ {
		spelt, why = fmt.Sprint(wanted, "_", i), "another has that name"
		x.clashing[original] = true
	}
	taken[spelt] = true
	if spelt != original && u != nil {
		x.notes[spelt] = fmt.Sprintf("%s in %s: %s", original, fileOf(u), why)
	}
	return spelt
}

func (x *names) nameSymbol(s *symbol) {
	count := notFunction
	if s.t.kind == function {
		count = len(s.t.members)
	}
	theirs, declared := x.declared[s.name]
	x.clashing[s.name] = x.clashing[s.name] || s.rivals != nil
	switch {
	case s.omitted != "":
	case invariants[s.name]:
		s.omitted = "that name is reserved"
	case s.external && declared && theirs == count && s.label == s.name && x.types[key{typedef, s.name}] == nil:
		s.omitted = "the system's headers declare it"
	case s.t.kind == function && !callable(s.t):
		s.omitted = "C cannot pass its arguments or its result"
	case s.t.kind != function && !s.t.storable():
		s.omitted = "its type is " + s.t.element().name
	default:
		s.spelt = x.take(s.name, s.unit, s.claim() != staticClaim || !x.placed)
	}
}

// callable reports whether C can declare a function type so that calls are right.
func callable(f *node) bool {
	passable := func(t *node) bool { return t.element().kind != opaque && !t.bare().class }
	for _, p := range f.members {
		if !passable(p.t) {
			return false
		}
	}
	return passable(f.sub)
}

// nameOrdinary names a typedef, or the constants of an enum.
func (x *names) nameOrdinary(t *node) {
	visible := !t.fromSystem && (t.own || !x.placed)
	switch {
	case t.system != nil:
		t.spelt = t.name
	case t.kind == typedef:
		t.spelt = x.take(t.name, t.unit, visible)
		x.typedefs[t.spelt] = t
		if x.system.tags[t.spelt] {
			t.spelt = onlyInC(t.spelt)
		}
	default:
		for i := range t.constants {
			t.constants[i].spelt = x.take(t.constants[i].name, t.unit, visible)
		}
	}
}

func (x *names) nameTag(t *node) {
	if t.system != nil {
		return
	}
	spelt, why := t.name, ""
	switch {
	case x.reserved(t.name):
		spelt, why = t.name+"_", "that name is reserved"
	case x.system.tags[t.name] || strings.HasPrefix(t.name, "__va_list"):
		spelt, why = "cqct_"+t.name, "the system has that name too"
	}
	t.spelt = x.unique(x.tags, spelt, t.name, why, t.unit)
	// In C++ a tag is a type's name too, so a typedef of that name must mean the same.
	other := x.typedefs[t.spelt]
	meansAnother := other != nil && (other.sub.find() != t || t.kind == enum && !isNatural(t)) || x.types[key{typedef, t.spelt}] != nil
	if cxxKeywords[t.spelt] || meansAnother {
		t.spelt = onlyInC(t.spelt)
	}
}

// lendName gives a typedef's name as a tag to the type that it stands for, if that has none. Reports then call it so.
func (x *names) lendName(t *node) {
	sub := t.sub.find()
	if !sub.isTagged() || sub.name != "" || sub.spelt != "" {
		return
	}
	free := x.typedefs[t.spelt] == t && !x.tags[t.spelt]
	if free && (sub.kind != enum || isNatural(sub)) && t.aligned == 0 {
		sub.spelt, x.tags[t.spelt] = t.spelt, true
	}
}

// nameUntagged makes up a tag, or a typedef for a vector, from the name of what has the type.
func (x *names) nameUntagged(t *node, user string) {
	user = strings.TrimPrefix(strings.TrimSuffix(strings.TrimPrefix(user, "CQCT_NAME("), ")"), "cqct_")
	wanted := "cqct_" + t.keyword() + "_" + user
	if t.kind == vector {
		wanted = "cqct_vector_" + user
	}
	t.spelt = x.unique(x.tags, wanted, wanted, "", nil)
}
