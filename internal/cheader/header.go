// Package cheader writes a C header from a program's debug info.
//
// It reads the types of every source file into one graph (load.go), and merges the copies (merge.go). It asks the
// compiler what the system's headers declare (system.go), gives everything a name that is free (name.go), and prints
// declarations (print.go) whose members lie where the program has them (layout.go).
package cheader

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/suggest"
)

// Options say what a header is for.
type Options struct {
	// Compiler is a C compiler and its flags. It is asked what the system's headers declare.
	Compiler []string

	// Place, if set, is where the header will be used. Its source file, and then its module, keep the names that clash.
	Place *debuginfo.Place

	// Names, if any, are all that is declared, with the types that they need.
	Names []string
}

// A Header is the text of one.
type Header string

func (h Header) String() string { return string(h) }

// Make returns the header of a program: of its executable, and of the libraries that have debug info of their own.
func Make(p *debuginfo.Program, o Options) (Header, error) {
	modules := modulesOf(p, o.Place)
	if len(modules) == 0 {
		return "", errors.New(p.Modules()[0].Trouble())
	}
	g := newGraph(p)
	own := ownUnits(o.Place)
	for _, u := range own {
		g.loadUnit(o.Place.Module, u)
	}
	g.own = len(g.named)
	for _, m := range modules {
		g.loadModule(m)
		if err := m.DWARF().Err; err != nil {
			return "", err
		}
	}
	g.merge()
	sys, err := askSystem(o.Compiler, g.systemHeaders())
	if err != nil {
		return "", err
	}
	types, symbols := g.ranked(), g.reachable(own)
	names := nameAll(sys, types, symbols, own != nil)
	if len(o.Names) > 0 {
		types, symbols, err = choose(o.Names, types, symbols)
		if err != nil {
			return "", fmt.Errorf("%s has %w", modules[0].Path, err)
		}
	}
	w := newPrinter(names)
	w.declareAll(types, symbols)
	if len(o.Names) == 0 {
		w.macros(macrosOf(modules, own, o.Place, names))
	}
	return w.header(modules[0].Name(), g.foreign), nil
}

// runtimeLibrary matches the libraries that come with a compiler or a system, which have headers of their own.
var runtimeLibrary = regexp.MustCompile(`^(ld-|lib(c|m|dl|rt|pthread|gcc_s|gomp|atomic|[a-z]+san|stdc\+\+|c\+\+(abi)?)[-.])`)

// modulesOf returns the modules to declare, the one that matters most first.
func modulesOf(p *debuginfo.Program, place *debuginfo.Place) (modules []*debuginfo.Module) {
	if place != nil && place.Module != nil {
		modules = append(modules, place.Module)
	}
	for i, m := range p.Modules() {
		projects := i == 0 || m.File != nil && m.File.Has(".debug_info") && !runtimeLibrary.MatchString(m.Name())
		if projects && !slices.Contains(modules, m) {
			modules = append(modules, m)
		}
	}
	return slices.DeleteFunc(modules, func(m *debuginfo.Module) bool { return m.DWARF() == nil })
}

// ownUnits returns the unit of a place's source file. Link-time optimisation leaves the code in another.
func ownUnits(place *debuginfo.Place) []*dwarf.Unit {
	if place == nil || place.Unit == nil {
		return nil
	}
	if f := place.Function().Declaration(); f.Valid() && f.Unit.Root().Tag() == dwarf.TagCompileUnit {
		return []*dwarf.Unit{f.Unit}
	}
	return []*dwarf.Unit{place.Unit}
}

// ranked returns each named type once: those of the place's file, and then those that the most files have.
func (g *graph) ranked() (types []*node) {
	for i, n := range g.named {
		t := n.find()
		if t.copies == 0 {
			types = append(types, t)
		}
		t.copies++
		t.own = t.own || i < g.own
	}
	rank := func(t *node) int {
		switch {
		case t.incomplete:
			return 0
		case t.own:
			return len(g.named) + 1
		}
		return t.copies
	}
	slices.SortStableFunc(types, func(a, b *node) int { return cmp.Compare(rank(b), rank(a)) })
	return types
}

// reachable returns the symbols that an invariant would be linked to: of each name the place's own, or else a global, or else a static.
func (g *graph) reachable(own []*dwarf.Unit) (symbols []*symbol) {
	for _, s := range g.symbols {
		s.own = slices.Contains(own, s.unit)
	}
	slices.SortStableFunc(g.symbols, func(a, b *symbol) int { return cmp.Compare(a.claim(), b.claim()) })
	first := map[string]*symbol{}
	for _, s := range g.symbols {
		switch winner := first[s.name]; {
		case winner == nil:
			first[s.name] = s
			symbols = append(symbols, s)
		case s.cxx && winner.label != s.label && s.claim() == winner.claim():
			winner.omitted = "it is overloaded"
		case !s.external && s.unit != winner.unit:
			winner.rivals = append(winner.rivals, s.unit)
		}
	}
	return symbols
}

// choose returns the types and symbols that have some names. A tag may follow its keyword.
func choose(names []string, types []*node, symbols []*symbol) (someTypes []*node, someSymbols []*symbol, _ error) {
	var known []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		before := len(someTypes) + len(someSymbols)
		for _, t := range types {
			known = append(known, t.name)
			isConstant := slices.ContainsFunc(t.constants, func(c constant) bool { return c.name == name })
			if isConstant || t.name != "" && t.name == strings.TrimPrefix(name, t.keyword()+" ") {
				t.fromSystem = false // it is wanted all the same
				someTypes = append(someTypes, t)
			}
		}
		for _, s := range symbols {
			known = append(known, s.name)
			if s.name == name {
				someSymbols = append(someSymbols, s)
			}
		}
		if len(someTypes)+len(someSymbols) == before {
			return nil, nil, suggest.Name(fmt.Errorf("no type or symbol named %s", name), name, slices.Values(known))
		}
	}
	return someTypes, someSymbols, nil
}
