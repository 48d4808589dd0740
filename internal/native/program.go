package native

import (
	"debug/elf"
	"errors"
	"slices"

	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/code/sandbox"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// A program is what is known of one that is running, and so of each copy and child of it, while it has the same libraries.
type program struct {
	modules   []*debuginfo.Module
	functions map[string]uint64 // of the C library's that matter to us, 0 for those that it lacks
	chosen    map[uint64]uint64 // by the IFUNCs
	images    map[placed]*image
	used      map[uint64]uint64 // how much of a sandbox's room those take, by its address
}

// placed is an object in the sandbox at an address.
type placed struct {
	*object
	sandbox uint64
}

// The functions that end a check. The first few have stubs, for invariants of programs that lack them.
const (
	failed, failing, assertion, abort = "cqct_failed", "cqct_failing", "__assert_fail", "abort"
	exit                              = "exit"
)

var stubbed = []string{failed, failing, assertion, abort}

// housekeeping is the functions whose reads say nothing of the data that is checked.
var housekeeping = []string{"malloc", "calloc", "realloc", "free", "_Znwm", "_Znam", "_ZdlPv", "_ZdlPvm", "_ZdaPv",
	"printf", "fprintf", "vprintf", "vfprintf", "__printf_chk", "__fprintf_chk", "puts", "fputs", "putchar", "putc", "fputc", "fwrite", "fflush",
	"pthread_mutex_lock", "pthread_mutex_unlock", "__cxa_atexit", "_ZNSt8ios_base4InitC1Ev", "__cxa_guard_acquire", "__cxa_guard_release"}

func (e *Evaluator) programOf(t *control.Target) *program {
	exe := t.Program.Modules()[0]
	if e.programs == nil {
		e.programs = map[*debuginfo.Module]*program{}
	}
	if p := e.programs[exe]; p == nil || !slices.Equal(p.modules, t.Program.Modules()) {
		e.programs[exe] = &program{modules: slices.Clone(t.Program.Modules()),
			functions: map[string]uint64{}, chosen: map[uint64]uint64{}, images: map[placed]*image{}, used: map[uint64]uint64{}}
	}
	return e.programs[exe]
}

// function returns the address of one of the C library's, or 0.
func (p *program) function(t *control.Target, name string) uint64 {
	addr, known := p.functions[name]
	if known {
		return addr
	}
	if d := global(t.Program, name); d != nil && d.Type == elf.STT_FUNC {
		addr = d.addr()
	}
	p.functions[name] = addr
	return addr
}

func isIndirect(m *debuginfo.Module, name string) bool {
	return slices.ContainsFunc(m.Symbols(name), func(s *objfile.Symbol) bool { return s.Type == elf.STT_GNU_IFUNC })
}

// A workshop is a sandbox in a copy of a program, with the images that it has been given.
type workshop struct {
	*sandbox.Box
	*program
	host   target.Shelter
	loaded map[*image]bool
}

func (p *program) newWorkshop(t *control.Target, host target.Shelter, mode sandbox.Mode) (*workshop, error) {
	box, err := sandbox.New(host, mode)
	if err != nil {
		return nil, err
	}
	box.Stops, box.Unobserved = map[uint64]string{}, map[uint64]bool{}
	for i, name := range stubbed {
		box.Stops[box.Stub(i)] = name
	}
	for _, name := range []string{assertion, abort, exit} {
		box.Stops[p.function(t, name)] = name
	}
	delete(box.Stops, 0)
	if mode == sandbox.Observed {
		for _, name := range housekeeping {
			box.Unobserved[p.function(t, name)] = true
		}
		delete(box.Unobserved, 0)
	}
	w := &workshop{Box: box, program: p, host: host, loaded: map[*image]bool{}}
	if mode != sandbox.Native {
		return w, nil
	}
	delete(box.Stops, box.Stub(slices.Index(stubbed, failing))) // the message is yet to be made
	return w, box.Plant()
}

// ErrUnlinked is the error of a Filter that needs a Check to come first.
var ErrUnlinked = errors.New("the check has not been linked for this process")

// callOf returns how to call a function. An object that has not been linked needs a resolver.
func (w *workshop) callOf(f *cexpr.Function, r *resolver) (c sandbox.Call, m *image, err error) {
	o, own := f.Ref.(*object)
	if !own {
		return sandbox.Call{Function: f.Ref.(uint64)}, nil, nil
	}
	room := w.Images()
	if m = w.images[placed{o, room.Addr}]; m == nil {
		if r == nil {
			return c, nil, ErrUnlinked
		}
		if m, err = w.link(o, r); err != nil {
			return c, nil, err
		}
	}
	if !w.loaded[m] {
		w.loaded[m], err = true, m.load(w.host, w.Box)
	}
	return sandbox.Call{Function: m.function, StartUp: m.startUp}, m, err
}

func (w *workshop) link(o *object, r *resolver) (*image, error) {
	const alignment = 1 << 16
	room := w.Images()
	r.stubs = map[string]uint64{}
	for i, name := range stubbed {
		r.stubs[name] = w.Stub(i)
	}
	m, err := o.link(room.Addr+w.used[room.Addr], r)
	if err != nil {
		return nil, err
	}
	check, err := o.check()
	if err != nil {
		return nil, err
	}
	m.function = m.bias + check.Addr
	w.images[placed{o, room.Addr}] = m
	w.used[room.Addr] = (m.end - room.Addr + alignment) &^ (alignment - 1)
	return m, nil
}
