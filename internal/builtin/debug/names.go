package debug

import (
	"bytes"
	"errors"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

var naming = []*interp.Builtin{
	interp.Def("loadnames(path: text) -> namespace",
		"Returns the types and symbols of a binary, at the addresses for which it was linked. "+
			"When mkdom joins them to a target that has the binary loaded, the symbols move to where it is.",
		"ns = loadnames(\"./queue\"); sizeof(ns`jobs.length) => 4", func(c *interp.Call) (value.Value, error) {
			p, err := debuginfo.Open(c.String(0), &SessionOf(c.Interp).Options.Finder)
			if err != nil {
				return value.Nil, err
			}
			m := p.Modules()[0]
			if trouble := m.Trouble(); trouble != "" && !m.File.Has(".symtab") && !m.File.Has(".dynsym") {
				return value.Nil, errors.New(trouble)
			}
			return value.NewNamespace(fileNames{p}, m.Name()).Value(), nil
		}).Effects(),
	interp.Def("openprogram(path: text) -> domain",
		"Returns a program or a library that has not been run, with the initial values of its variables, at the addresses for which it was linked. "+
			"Relocations are applied; reading what only the dynamic linker can fill in is an error.",
		"openprogram(\"./queue\")`jobs.length => 0", func(c *interp.Call) (value.Value, error) {
			p, err := debuginfo.Open(c.String(0), &SessionOf(c.Interp).Options.Finder)
			if err != nil {
				return value.Nil, err
			}
			m := p.Modules()[0]
			return value.NewDomain(value.NewNamespace(p, m.Name()), value.NewSpace(m.File.Image(), m.Name()), m.Name()).Value(), nil
		}).Effects(),
	interp.Def("loadbias(t) -> ulong", "Returns how far above its linked addresses a target's executable is loaded.",
		queue+"loadbias(t) + symoff(looksym(loadnames(\"./queue\"), 'jobs)) == &t`jobs => 1", func(c *interp.Call) (value.Value, error) {
			t := TargetOf(c.Args[0])
			if t == nil {
				return value.Nil, c.Wrong(0, "target")
			}
			return c.ULong(t.Program.Modules()[0].Bias), nil
		}),
}

// fileNames is the name space of a binary on its own.
type fileNames struct{ *debuginfo.Program }

// Relocated returns the names as they are in space, or nil if they need not move.
func (n fileNames) Relocated(space *value.Space) *value.Namespace {
	t, ok := space.Host.(*control.Target)
	if !ok {
		return nil
	}
	own := n.Modules()[0]
	for _, m := range t.Program.Modules() {
		if m.File != nil && m.Bias != own.Bias && sameBinary(m.File, own.File) {
			p := debuginfo.NewProgram(n.Arch, n.Finder)
			p.SetModules([]*debuginfo.Module{p.NewModule(own.File, m.Bias)})
			return value.NewNamespace(fileNames{p}, own.Name())
		}
	}
	return nil
}

func sameBinary(a, b *objfile.File) bool {
	if id := a.BuildID(); len(id) > 0 {
		return bytes.Equal(id, b.BuildID())
	}
	return bytes.Equal(a.Data, b.Data)
}
