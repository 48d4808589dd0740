package why

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
	"github.com/cqct/cqct/internal/why/past"
)

// A scene is what a visit to a moment has shown, about its stack and about one address.
type scene struct {
	inquiry *inquiry
	stack   []control.Call
	own     int  // the innermost call that the user wrote, or else 0
	vague   bool // a function that has left no frame may be missing from the stack
	pid     int

	objects []object

	// owner is the frame that has the address, if any.
	owner    *activation
	cutShort bool // a stack that may have it cannot be unwound that far
}

// An activation tells a call from most others.
type activation struct {
	cfa      uint64
	function string
}

// An object is a variable in memory, or what one points at.
type object struct {
	name string
	Type *ctype.Type
	target.Range
	pointee bool

	pointer     string       // the name of that
	declaration control.Call // of a variable
	depth       int          // of its frame, if that is on the scene's stack
}

type sceneKey struct {
	at     past.Moment
	thread int
	addr   uint64
}

// How many frames a scene has, and how many of the user's have their variables looked at.
const maxFrames, framesWithObjects = 64, 6

// runtimes is how the names of the libraries start whose insides are nobody's mistake.
var runtimes = []string{"libc.", "libc-", "libm.", "ld-", "libstdc++", "libc++", "libgcc_s", "libpthread", "libjemalloc", "libtcmalloc", "libmimalloc", "[vdso]"}

func isRuntimeModule(m *debuginfo.Module) bool {
	return m != nil && slices.ContainsFunc(runtimes, func(prefix string) bool { return strings.HasPrefix(m.Name(), prefix) })
}

// isRuntime reports whether a place is in such a library, or in one of the system's headers.
func isRuntime(p *debuginfo.Place) bool {
	file, line := p.Line()
	if line == 0 && p.Scope().Valid() { // LLVM gives no line to an instruction that it has made of several
		file = p.Scope().Inherited(dwarf.AttrDeclFile).FileOf()
	}
	return p.Module == nil || isRuntimeModule(p.Module) || strings.HasPrefix(file, "/usr/include/") || strings.HasPrefix(file, "/usr/lib/") ||
		strings.Contains(file, "/include/c++/") || strings.HasPrefix(file, "/rustc/")
}

// ownAmong returns the index of the innermost frame that the user wrote, or else 0.
func ownAmong(frames []*control.Frame) int {
	described := slices.IndexFunc(frames, func(f *control.Frame) bool { return !isRuntime(f.Place) && f.Scope().Valid() })
	if described > 0 && described+1 < len(frames) && deletes(frames[described], frames[described-1]) {
		return described + 1 + ownAmong(frames[described+1:])
	}
	if described >= 0 {
		return described
	}
	return max(slices.IndexFunc(frames, func(f *control.Frame) bool { return !isRuntime(f.Place) }), 0)
}

// deletes reports whether a frame is that of a virtual destructor which is freeing its object. The line that asked for that is its caller's.
func deletes(f, callee *control.Frame) bool {
	s := f.Module.SymbolAt(f.Place.PC)
	return !f.Inlined() && s != nil && strings.HasSuffix(s.Name, "D0Ev") && !callee.Inlined() && isRuntimeModule(callee.Module)
}

// sceneAt visits the moment before a step.
func (w *inquiry) sceneAt(t *past.Task, step past.Step, addr uint64) (*scene, error) {
	key := sceneKey{step.At, step.Thread, addr}
	if s := w.scenes[key]; s != nil {
		return s, nil
	}
	top, err := t.Visit(step.At, step.Thread)
	if err != nil {
		return nil, err
	}
	frames, _ := top.Stack(maxFrames) // as far as it can be unwound
	s := &scene{inquiry: w, pid: top.Target.Process.Pid()}
	for i, f := range frames {
		frames[i] = f.Exact()
		s.stack = append(s.stack, frames[i].Describe())
	}
	s.own = ownAmong(frames)
	for i, f := range frames[:min(len(frames), s.own+framesWithObjects)] {
		s.gather(f, i, i == s.own)
	}
	s.findOwner(top, addr)
	if s.own > 0 && w.mayHaveJumped(frames[s.own], frames[s.own-1]) {
		s.addTailCaller(t, step)
	}
	w.scenes[key] = s
	return s, nil
}

// gather adds the objects of a frame.
func (s *scene) gather(f *control.Frame, depth int, withStatement bool) {
	for n := range f.Declared {
		if n.Tag() != dwarf.TagVariable && n.Tag() != dwarf.TagParameter || n.Name() == "" {
			continue
		}
		v := f.Symbol(f.Module.Variable(n))
		if v.Missing != nil {
			continue
		}
		if size := sizeOf(v.Type); v.Held == nil && size > 0 {
			declaration := control.Call{Function: f.Name(), File: f.File(), Line: int(n.Inherited(dwarf.AttrDeclLine).N)}
			declaration.Path, _ = f.Line()
			s.objects = append(s.objects, object{name: v.Name, Type: v.Type, Range: target.Range{Addr: v.Addr, Size: size}, declaration: declaration, depth: depth})
		}
		if t := v.Type.Strip(); t.Kind == ctype.Ptr && !isRuntime(f.Place) {
			if addr, err := target.Load(v.In(f), t, v.Addr); err == nil {
				s.addPointee(v.Name, t.Sub, addr)
			}
		}
	}
	if withStatement && f.Scope().Valid() {
		for _, p := range triage.Pointees(f) {
			s.addPointee(p.Text, p.Type, p.Addr)
		}
	}
}

func (s *scene) addPointee(pointer string, t *ctype.Type, addr uint64) {
	if size := sizeOf(t); size > 0 && addr >= lowestAddress {
		s.objects = append(s.objects, object{name: typeName(t), Type: t, Range: target.Range{Addr: addr, Size: size}, pointee: true, pointer: pointer})
	}
}

// typeName prefers a tag, which is the same however the object was reached.
func typeName(t *ctype.Type) string {
	if bare := t.Strip(); bare.IsAggregate() && bare.Name != "" && !strings.HasPrefix(bare.Name, "$anon_") {
		t = bare
	}
	name, _, templated := strings.Cut(t.String(), "<")
	if templated {
		name += "<...>"
	}
	return name
}

// findOwner looks for the frame that has an address, in any thread.
func (s *scene) findOwner(top *control.Frame, addr uint64) {
	const redZone, largestStack = 128, 1 << 30
	mappings, _ := top.Target.Mappings() // without them no frame is found
	at := slices.IndexFunc(mappings, func(m target.Mapping) bool { return m.Range().Overlaps(addr, 1) })
	for _, thread := range top.Target.Process.Threads() {
		regs, err := thread.Regs()
		if err != nil || at < 0 || !mappings[at].Range().Overlaps(regs.Values[log.RSP], 1) || addr-(regs.Values[log.RSP]-redZone) > largestStack {
			continue
		}
		f, err := top.Target.Top(thread)
		for depth := 0; f != nil && err == nil; depth++ {
			var cfa uint64
			if cfa, err = f.CFA(); err == nil && addr < cfa {
				s.adopt(f, cfa, depth, thread == top.Thread)
				return
			}
			if err == nil {
				f, err = f.Caller()
			}
		}
		s.cutShort = s.cutShort || err != nil
	}
}

// adopt makes a frame the owner, and adds the variables of all the calls that share it.
func (s *scene) adopt(f *control.Frame, cfa uint64, depth int, onStack bool) {
	s.owner = &activation{cfa, strings.TrimSuffix(f.Outermost().Name(), ".cold")}
	for inlined := true; inlined && f != nil; depth++ {
		if !onStack {
			depth = len(s.stack)
		}
		s.gather(f, depth, false)
		inlined = f.Inlined()
		f, _ = f.Caller() // only that of an inlined call is used, which is always known
	}
}

// global returns the variable with a fixed address that has an address, or nil.
func (w *inquiry) global(addr uint64) *object {
	m := w.program.ModuleAt(addr)
	if m == nil {
		return nil
	}
	symbol := m.SymbolAt(addr)
	if symbol == nil || symbol.IsFunc() || addr-m.Bias-symbol.Addr >= symbol.Size {
		return nil
	}
	start := symbol.Addr + m.Bias
	if o := w.globals[start]; o != nil {
		return o
	}
	bytes := ctype.ArrayOf(w.program.Model().Bases[ctype.UChar], int64(symbol.Size))
	o := &object{name: w.program.Symbolize(start), Type: bytes, Range: target.Range{Addr: start, Size: symbol.Size}}
	if v := m.VariableAt(start); v != nil {
		o.name, o.Type = v.Name, v.Type
		o.declaration.Path, o.declaration.Line = v.Entry.Inherited(dwarf.AttrDeclFile).FileOf(), int(v.Entry.Inherited(dwarf.AttrDeclLine).N)
		o.declaration.File = debuginfo.AsCompiled(v.Entry.Unit, o.declaration.Path)
	}
	w.globals[start] = o
	return o
}

// name spells what is at an address, or returns "".
func (s *scene) name(addr uint64) string {
	if p := (&view{inquiry: s.inquiry, scenes: []*scene{s}, aim: &aim{}}).partAt(addr); p != nil {
		if p.whole.declaration.Line == 0 && !p.whole.pointee {
			return cmp.Or(s.inquiry.program.Symbolize(addr), p.text)
		}
		return p.text
	}
	return ""
}

// element spells an address as one of the array that the nearest pointer of the statement points at, or returns "".
func (s *scene) element(addr uint64) string {
	const largest = 1 << 30
	var nearest *object
	for _, o := range s.objects {
		if o.pointee && addr-o.Addr < largest && (nearest == nil || o.Addr >= nearest.Addr) && strings.Contains(s.inquiry.line(s.stack[s.own].Path, s.stack[s.own].Line), o.pointer) {
			nearest = &o
		}
	}
	if nearest == nil {
		return ""
	}
	if i := (addr - nearest.Addr) / nearest.Size; !nearest.Type.Strip().IsAggregate() {
		return nearest.pointer + "[" + decimal(i, 8) + "]"
	}
	one := *nearest
	one.Addr += (addr - one.Addr) / one.Size * one.Size
	return (&scene{inquiry: s.inquiry, objects: []object{one}}).name(addr)
}

// streams matches the functions that read from a stream, through a buffer of the library's own.
var streams = regexp.MustCompile(`get(s|c|line|delim|w)|fread|scanf|stream|[ur]flow|filebuf|operator>>`)

// buffers reports whether the program is in a call of such a function.
func (s *scene) buffers() bool {
	return slices.ContainsFunc(s.stack[:s.own], func(c control.Call) bool { return streams.MatchString(c.Function) })
}
