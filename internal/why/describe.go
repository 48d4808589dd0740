package why

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/why/past"
)

// maxLinks is how many of a chain's are described. The others are copies from its middle.
const maxLinks = 14

// fold drops the links that add nothing: the repeats of an instruction, a library's own computations, and the middle of a long chain. It returns how many of the last.
func (w *inquiry) fold(f *finding) (omitted int) {
	seen := map[uint64]*link{}
	f.links = slices.DeleteFunc(f.links, func(l *link) bool {
		if l == f.origin || l.kind != Copy && l.kind != Compute {
			return false
		}
		if f.origin != nil && f.origin.first != nil && l.kind == Copy && l.at.At == f.origin.first.At && w.sameFunction(f.origin.at, l.at) {
			return true
		}
		if l.kind == Compute && (w.inLibrary(l.at.PC) || l.first == nil) {
			return true
		}
		if later := seen[l.at.PC]; later != nil && !w.inLibrary(l.at.PC) && !isRuntime(w.program.PlaceAt(l.at.PC)) {
			later.times = max(later.times, 1) + max(l.times, 1)
			return true
		}
		seen[l.at.PC] = l
		return false
	})
	for i := len(f.links) / 2; len(f.links) > maxLinks && i < len(f.links); omitted++ {
		if l := f.links[i]; l == f.origin || l.kind != Copy && l.kind != Compute {
			break
		}
		f.links = slices.Delete(f.links, i, i+1)
		i = len(f.links) / 2
	}
	return omitted
}

func (w *inquiry) sameFunction(a, b past.Step) bool {
	if a.Instruction == nil || b.Instruction == nil || a.Thread != b.Thread {
		return false
	}
	one, other := w.program.PlaceAt(a.PC).Outermost(), w.program.PlaceAt(b.PC).Outermost()
	return one.Module == other.Module && one.Name() == other.Name()
}

// describe fills in a report's chain. The links are visited in the order in which they happened, so that one replay serves several.
func (w *inquiry) describe(t *past.Task, f *finding, r *Report) error {
	r.Omitted = w.fold(f)
	steps := make([]*Step, len(f.links))
	for i, l := range slices.Backward(f.links) {
		step, err := w.step(t, l, f)
		if err != nil {
			return err
		}
		if steps[i] = step; l == f.origin {
			r.Origin = step
		}
	}
	for i, step := range steps {
		same := func(o *Step) bool {
			return o.Function == step.Function && o.Line == step.Line && o.Thread == step.Thread && o.Line != 0
		}
		passes := step != r.Origin && (step.Kind == Copy || step.Kind == Compute)
		if n := len(r.Chain); !passes || !same(r.Chain[n-1]) && (i+1 == len(steps) || steps[i+1] != r.Origin || !same(r.Origin)) {
			r.Chain = append(r.Chain, step)
		}
	}
	r.Reason, r.Doubt = f.reason, f.doubt
	if r.Origin == nil {
		r.Doubt = ""
	}
	r.Sure = r.Origin != nil && r.Doubt == ""
	return nil
}

// step describes a link.
func (w *inquiry) step(t *past.Task, l *link, f *finding) (*Step, error) {
	s, err := w.sceneAt(t, l.at, l.addr)
	if err != nil {
		return nil, err
	}
	step := &Step{Kind: l.kind, What: cmp.Or(l.what, w.nameOf(t, l, s)), Value: l.value, Thread: l.at.Thread, Pid: s.pid, Stack: s.stack, at: l.at, own: s.own}
	if l.times > 1 {
		step.Times = l.times
	}
	if step.Value == "" && l.hop != nil && l.hop.size != 0 {
		step.Value = spell(l.hop.value, l.hop.size)
	}
	if (l.kind == Store || l.kind == Compute) && l.at.Instruction != nil && w.inLibrary(l.at.PC) && s.buffers() { // it has made a number of what it read
		step.Kind, l.says, l.literal = Input, "%s was read in", nil
	}
	if step.Kind == Compute {
		step.Operands = l.others
	}
	if l == f.origin && s.vague {
		f.doubtOn("the function that called the library may have left no frame")
	}
	call := s.stack[s.own]
	switch {
	case l.declared:
		call = w.declaration(l, s, step, f)
	case l.kind == Free && s.own+1 < len(s.stack) && strings.Contains(call.Function, "::~") && !releasing.MatchString(w.line(call.Path, call.Line)):
		step.own++ // the compiler has added the release to a destructor, for the sake of a delete
		call = s.stack[step.own]
	case l.line != 0:
		call.Line = l.line
	case l.literal != nil || l.address:
		call = w.whereMade(t, l, s, step, f)
	case l == f.origin && l.at.Instruction != nil && s.own == 0 && w.program.PlaceAt(l.at.PC).MayBeShared():
		f.doubtOn(sharedCode)
	}
	if call.Line == 0 && call.Path != "" || call.Line == 0 && step.own == 0 && w.program.PlaceAt(call.PC).Scope().Valid() {
		if call = w.lineBefore(t, step.at, call); l == f.origin {
			f.doubtOn("the compiler gives its instruction no line")
		}
	}
	step.place(call, l.says)
	return step, nil
}

const sharedCode = "the compiler may have merged its line with others that do the same"

// nameOf spells the memory that a link is about.
func (w *inquiry) nameOf(t *past.Task, l *link, s *scene) string {
	type sight struct {
		*scene
		addr uint64
	}
	var sights []sight
	if l.addr != 0 {
		sights = append(sights, sight{s, l.addr})
	}
	if l.named != nil && l.named.Instruction != nil && l.named.Op == x86asm.RET {
		return "a return address"
	}
	if result := w.resultOf(l, s); result != "" {
		return result
	}
	for _, a := range []*access{l.first, l.named, l.kept} {
		if a == nil || slices.ContainsFunc(sights, func(one sight) bool { return one.name(one.addr) != "" }) {
			continue
		}
		if other, err := w.sceneAt(t, a.Step, a.addr); err == nil {
			sights = append(sights, sight{other, a.addr})
		}
	}
	for _, spell := range []func(*scene, uint64) string{(*scene).name, (*scene).element} {
		for _, one := range sights {
			if name := spell(one.scene, one.addr); name != "" {
				return name
			}
		}
	}
	switch {
	case l.named != nil && w.guardBroken:
		return "the guard word"
	case len(sights) > 0 && sights[0].owner == nil:
		return "the memory at " + hex(sights[0].addr)
	case len(sights) > 0 && s.own > 0 && s.buffers():
		return "a number"
	case len(sights) > 0:
		return "a word of " + cmp.Or(sights[0].owner.function, "a function") + "'s frame"
	case l.kind == Use:
		return "the value"
	}
	return "a temporary"
}

// decorations are what glibc adds to the name of a function, for its aliases and its versions for one processor.
var decorations = regexp.MustCompile(`^_*(?:GI_+)?(?:IO_+)?(?:new_|libc_|isoc\d+_)?|_(?:sse|ssse|avx|evex|erms|internal)\w*$`)

// resultOf spells the result of the function in which a link's value was made, if that was a library's or returned it at once. Otherwise it returns "".
func (w *inquiry) resultOf(l *link, s *scene) string {
	if l.at.Instruction == nil || l.kind != Store && l.kind != Compute || l.addr != 0 {
		return ""
	}
	stored := l.first != nil && l.first.Instruction != nil
	if s.own > 0 && w.inLibrary(l.at.PC) && (!stored || !w.inLibrary(l.first.PC)) {
		outermost := s.own - 1
		for outermost > 0 && !w.inLibrary(s.stack[outermost].PC) {
			outermost--
		}
		return "the result of " + decorations.ReplaceAllString(s.stack[outermost].Function, "")
	}
	if l.at.Changes&1 != 0 && l.used.Instruction != nil && !w.sameFunction(l.at, l.used) && s.own == 0 {
		return "the result of " + s.stack[0].Function
	}
	return ""
}

// declaration returns that of the variable which a link is about.
func (w *inquiry) declaration(l *link, s *scene, step *Step, f *finding) control.Call {
	o := (&view{inquiry: w, scenes: []*scene{s}, aim: &aim{}}).holder(l.addr)
	if o == nil || o.declaration.Line == 0 {
		f.doubtOn("the variable is not described, so the place is that of its use")
		return s.stack[s.own]
	}
	step.Stack = []control.Call{}
	if o.declaration.Function != "" {
		step.Stack = slices.Clone(s.stack[min(o.depth, len(s.stack)):])
	}
	if step.own = 0; len(step.Stack) > 0 {
		step.Stack[0].Line = o.declaration.Line
	}
	return o.declaration
}

// lineBefore returns a call with the line of the latest instruction before a step that has one in the same function.
func (w *inquiry) lineBefore(t *past.Task, step past.Step, call control.Call) control.Call {
	left := 32
	_ = t.Steps(step.At, step.Thread, func(s past.Step) bool { // it may stay without one
		for p := w.program.PlaceAt(s.PC).Exact(); p != nil && call.Line == 0; p = p.Outer {
			if p.Name() == call.Function {
				call.File = p.File()
				call.Path, call.Line = p.Line()
			}
		}
		left--
		return call.Line == 0 && left > 0
	})
	return call
}

// place gives a step its line and its sentence.
func (s *Step) place(call control.Call, says string) {
	s.Function, s.File, s.Line, s.call = call.Function, call.File, call.Line, call
	if call.Line != 0 {
		s.Source = call.Source()
	}
	if call.PC != 0 {
		s.PC = hex(call.PC)
	}
	if says == "" {
		says = "%s was used"
		if s.Value != "" {
			says = "%s was " + s.Value
		}
	}
	if s.Kind == Store && strings.HasPrefix(s.What, "the result of ") {
		says = strings.TrimPrefix(s.What, "the result of ") + " returned " + s.Value
	}
	s.Text = strings.Replace(says, "%s", s.What, 1)
	if s.Value == "NULL" {
		s.Value = hex(0)
	}
	if s.Times > 1 {
		s.Text += fmt.Sprintf(", %d times", s.Times)
	}
}
