package why

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/code/steplog"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/heap"
	"github.com/cqct/cqct/internal/replay/log"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/triage"
	"github.com/cqct/cqct/internal/why/past"
)

// A failure is what is taken from triage's case, before the target goes into its past.
type failure struct {
	*inquiry
	cause, summary, subject string
	thread                  int

	faulted bool
	pc      uint64
	addr    *uint64 // that the kernel has named

	raised    uint64       // the stack pointer when an abort sent its signal
	giveUp    uint64       // where the call that gave up has its return address, or 0
	statement control.Call // that made it
	damage    []uint64     // the words that the allocator cannot have written

	task *past.Task
	end  past.Step
	use  *link
}

func newFailure(c *triage.Case) *failure {
	f := &failure{cause: c.Cause, summary: c.Summary, subject: c.Subject, faulted: c.Faulted(), thread: c.Frames[0].Thread.ID(), pc: c.Frames[0].PC()}
	if addr, named := c.FaultAddress(); named && f.faulted {
		f.addr = &addr
	}
	if !f.faulted {
		f.findGiveUp(c.Frames)
	}
	if c.Cause == triage.HeapCorruption {
		if h, err := heap.Read(c.Target, c.Target.Program.Arch); err == nil {
			for _, d := range h.Damage[:min(len(h.Damage), 2)] {
				f.damage = append(f.damage, d.Addr)
			}
		}
	}
	return f
}

var complaining = regexp.MustCompile(`(?i)assert|panic|fatal|abort|(^|_|:)(die|fail(ed|ure)?|bug|oom)($|_)`)

// onlyComplains reports whether a frame's function is one that is called when something has been found wrong: it
// is declared not to return, or it has such a name and is given a pointer, as to a message, and no condition.
func onlyComplains(f, caller *control.Frame) bool {
	const noReturn = 0x87
	called := f.Program.Symbolize(directCallee(caller))
	if !f.Inlined() && !strings.HasPrefix(f.Program.Symbolize(f.Place.PC), called) && complaining.MatchString(called) { // it has left by a jump
		return true
	}
	if f.Scope().Valid() && f.Scope().Inherited(noReturn).Present() {
		return true
	}
	args := f.Arguments()
	return complaining.MatchString(f.Name()) && (len(args) == 0 || args[0].Type.Strip().Kind == ctype.Ptr)
}

// longestComplaint is how many calls of its own a program is taken to make, at most, on its way from a failed test to abort.
const longestComplaint = 4

// findGiveUp finds the call by which the program has decided to end: the last that its own code made, or an allocator's complaint.
func (f *failure) findGiveUp(frames []*control.Frame) {
	aborts := func(f *control.Frame) bool { return f.Name() == "abort" || f.Name() == "__GI_abort" }
	for i, frame := range slices.Backward(frames) { // a handler of the first abort may have called it again
		if frame.Interrupted() && slices.ContainsFunc(frames[i:], aborts) {
			sp, _ := frame.Register(log.RSP) // without it, the handler is replayed too
			f.raised, frames = ctype.Uint(sp, false), frames[i:]
			break
		}
	}
	frames = frames[max(slices.IndexFunc(frames, aborts), 0):]
	tested := f.cause == triage.Assertion || strings.Contains(f.summary, "guard word")
	own := func(f *control.Frame) bool {
		return f.Module != nil && !isRuntimeModule(f.Module) && (f.Scope().Valid() || f.Module.DWARF() == nil)
	}
	at := slices.IndexFunc(frames, own)
	for i, first := max(at, 0), at; !tested && i < min(first+longestComplaint, len(frames)-1); i++ {
		if own(frames[i]) && own(frames[i+1]) && onlyComplains(frames[i], frames[i+1]) {
			at = i + 1
		}
	}
	if f.cause == triage.HeapCorruption {
		at = 1 + slices.IndexFunc(frames[1:], func(f *control.Frame) bool { return !f.Inlined() }) + 1
	}
	if at < 1 || at >= len(frames) {
		return
	}
	if cfa, err := frames[at-1].CFA(); err == nil {
		f.giveUp = cfa - 8
	}
	if f.cause != triage.HeapCorruption {
		f.statement = frames[at+ownAmong(frames[at:])].Exact().Describe()
	}
}

// explain returns the history of the value that has made the program fail.
func (f *failure) explain(t *past.Task) *finding {
	end, err := t.End()
	if err != nil {
		return &finding{reason: err.Error()}
	}
	f.task, f.end = t, past.Step{At: end, Thread: f.thread}
	f.use = &link{kind: Use, at: f.end, what: f.subject}
	f.guardBroken = strings.Contains(f.summary, "guard word")
	found, err := f.byCause()
	if err != nil {
		found = &finding{reason: err.Error()}
	}
	if found.origin != f.use {
		found.links = append([]*link{f.use}, found.links...)
	}
	return found
}

func (f *failure) byCause() (*finding, error) {
	if f.cause == triage.HeapCorruption || f.faulted {
		if call, err := f.task.OpenCall(f.end.At, f.thread); err != nil || call != nil {
			return f.inAllocator(call), err
		}
	}
	switch {
	case f.cause == triage.StackOverflow:
		return nil, errors.New("no one value was wrong: the stack was too small for what was put on it")
	case strings.Contains(f.summary, "buffer overflow detected"):
		f.use.kind, f.use.what, f.use.says = Overflow, "the call", "%s would have written past the end of its buffer"
		return &finding{links: []*link{f.use}, origin: f.use, weight: fault}, nil
	case f.faulted:
		return f.byInstruction()
	}
	return f.byCondition(false)
}

// byCondition follows what the program has tested just before it gave up.
func (f *failure) byCondition(internal bool) (*finding, error) {
	suspects, err := f.testedValues()
	if err != nil {
		return nil, err
	}
	if len(suspects) == 1 && f.use.value == "" {
		f.use.value = badness{real: suspects[0].bad.real}.spell(suspects[0].value, suspects[0].size)
	}
	for i := range suspects {
		suspects[i].bad.internal = internal
	}
	found := choose(f.followEach(f.task, suspects, 0, func(f *finding) bool { return f.weight == fault }))
	if plain := f.cause == triage.Assertion && f.subject != "" && !strings.Contains(f.subject, "||") && !strings.Contains(f.subject, "("); !plain && found.weight != fault {
		found.doubtOn("only the last test before the failure was followed")
	}
	return found, nil
}

func (f *failure) testedValues() ([]suspect, error) {
	call := f.end
	if !f.faulted {
		if f.giveUp == 0 {
			return nil, errors.New("the program's own code did not ask for it")
		}
		var err error
		if call, err = callThrough(f.task, f.giveUp, f.end.At); err != nil {
			return nil, err
		}
	}
	return f.tested(f.task, call, f.statement)
}

// byInstruction follows the operand on which an instruction has faulted.
func (f *failure) byInstruction() (*finding, error) {
	top, err := f.task.Visit(f.end.At, f.thread)
	if err != nil {
		return nil, err
	}
	in := f.task.InstructionAt(top.PC())
	if in == nil && f.cause == triage.IllegalInstruction {
		return f.byCondition(false)
	}
	if in == nil {
		return f.byJump(top.PC())
	}
	f.end.Step = steplog.Step{Instruction: in}
	if in.Op == x86asm.DIV || in.Op == x86asm.IDIV {
		return f.byDivisor(top, in.Writes[0].From[1])
	}
	a := f.faultingAccess(top, in)
	if a == nil {
		return nil, errors.New("the instruction does not show which of its operands was wrong")
	}
	return f.byAddress(a), nil
}

// accessAt returns the use of memory that the instruction at the end was about to make.
func (f *failure) accessAt(top *control.Frame, via x86.Access) *access {
	regs, _ := top.Thread.Regs() // the frame has just had them
	a := &access{Step: f.end, via: via, width: via.Size}
	switch {
	case via.Relative:
		a.base = f.end.PC + uint64(f.end.Len)
	case via.Base != x86.None:
		a.base = regs.Values[x86.Numbers[via.Base]]
	}
	if via.Index != x86.None {
		a.index = regs.Values[x86.Numbers[via.Index]]
	}
	if a.start = a.base + a.index*uint64(via.Scale) + uint64(via.Disp); via.InFS {
		a.start += regs.Values[log.ThreadPointer]
	}
	a.addr = a.start
	return a
}

func (f *failure) faultingAccess(top *control.Frame, in *steplog.Instruction) (found *access) {
	for _, via := range in.Addresses {
		a := f.accessAt(top, via)
		if f.addr != nil && *f.addr-a.start < uint64(via.Size) {
			a.addr = *f.addr
			return a
		}
		if found == nil || !f.mapped(a.start) {
			found = a
		}
	}
	return found
}

func (f *failure) byDivisor(top *control.Frame, divisor effect.Operand) (*finding, error) {
	var load *access
	if divisor.Kind == effect.Memory {
		load = f.accessAt(top, f.end.Addresses[divisor.N])
	}
	value, err := valueIn(top, divisor, load)
	if err != nil {
		return nil, err
	}
	bad := badness{kind: zero}
	if f.use.value = decimal(value, divisor.Size); value != 0 {
		bad = badness{}
	}
	return f.follow(f.task, cursorAt(f.end, divisor, load, value), bad, 0), nil
}

// byJump follows the target of the last instruction, at which there is no code.
func (f *failure) byJump(to uint64) (*finding, error) {
	var jump past.Step
	err := f.task.Steps(f.end.At, f.thread, func(s past.Step) bool {
		jump = s.Keep()
		return false
	})
	if err != nil || jump.Jump.Size == 0 {
		return nil, errors.Join(err, errors.New("the code that it went to is no longer there"))
	}
	var load *access
	if jump.Jump.Kind == effect.Memory {
		load = accessOf(jump, jump.Jump, jump.Address(jump.Jump.N))
	}
	if f.use.at, f.use.value = jump, hex(to); jump.Op == x86asm.RET {
		f.use.what = "the return address"
	}
	return f.follow(f.task, cursorAt(jump, jump.Jump, load, to), badness{kind: wild}, 0), nil
}

// byAddress follows the pointer or the index of an access that has faulted.
func (f *failure) byAddress(a *access) *finding {
	h := &hop{load: a}
	var aimed *aim
	judge := f.task.Go(sideStamina, func(t *past.Task) {
		if aimed = (&aim{}); a.start >= lowestAddress {
			aimed = f.aimOf(t, a)
			h.verdict = f.stale(t, h, aimed, a)
		}
		if n := aimed.root.Note; h.verdict == nil && n != nil && n.Call == "mmap" && !f.mapped(a.addr) {
			h.verdict = unmapped(t, aimed, a)
		}
	})
	var found *finding
	follower := f.task.Go(mainStamina, func(t *past.Task) { found = f.followAddress(t, a) })
	_ = f.task.Await(func() bool { return judge.Done() && (h.verdict != nil || follower.Done()) }) // only an error ends the first task
	follower.Cancel()
	if h.verdict != nil {
		h.verdict.links = h.verdict.links[1:] // the use is the failure
		return h.verdict
	}
	if ranOff := aimed.varied && aimed.kind != anywhere && aimed.kind != forged && (found.origin == nil && found.reason == "" || found.looped); ranOff {
		if b := f.outside(f.task, h, aimed, a); b != nil {
			return f.ranOff(aimed, b)
		}
	}
	if found.origin == nil && found.reason == "" {
		return f.byConstant(a)
	}
	return found
}

// unmapped returns the finding that the mapping which an access was aimed at has been taken away, if it has.
func unmapped(t *past.Task, m *aim, a *access) *finding {
	call, err := t.Find(&past.Search{From: a.At, Floor: m.root.At, Memory: []target.Range{{Addr: a.addr, Size: 1}}, Accept: func(s past.Step) bool {
		return s.Note != nil && s.Note.Call == "munmap"
	}})
	if err != nil {
		return nil
	}
	what := "the memory at " + hex(m.root.Note.Result)
	origin := &link{kind: Free, at: call, what: what, says: "%s was unmapped"}
	return &finding{links: []*link{nil, origin, {kind: Alloc, at: m.root, what: what, says: "%s was mapped"}}, origin: origin, weight: fault}
}

// byConstant explains an access whose address is in the instruction. A compiler makes one of a path on which it knows a pointer to be null.
func (f *failure) byConstant(a *access) *finding {
	branch, err := lastBranch(f.task, f.end)
	if a.start >= lowestAddress || err != nil {
		f.use.kind, f.use.what, f.use.says = Store, "the address "+hex(a.start), "%s is a constant in the code"
		return &finding{links: []*link{f.use}, origin: f.use, weight: made, doubt: "the compiler may have brought it there from another line"}
	}
	const known = "the compiler knew the pointer to be NULL, and kept no trace of it"
	place := f.program.PlaceAt(branch.PC).Exact()
	if line := f.nullReturn(place.Line()); line != 0 && place.Outer != nil && place.Scope() != f.program.PlaceAt(f.end.PC).Scope() {
		origin := returnedNull(branch, place.Name(), line)
		return &finding{links: []*link{origin}, origin: origin, weight: made, doubt: known}
	}
	found, err := f.byCondition(false)
	if err != nil {
		return &finding{reason: known}
	}
	return found
}

func (f *failure) followAddress(t *past.Task, a *access) *finding {
	operands := addressOperands(a)
	suspects := f.wildAmong(t, effect.Address, operands, a.addr)
	if i := pointerAmong(operands, a.start, uint64(a.via.Disp)); i >= 0 && (f.mapped(a.addr) && f.mapped(a.start) && len(suspects) == 0) {
		suspects = []suspect{{operands[i], badness{kind: wild}}} // it points at memory that cannot be used so
	}
	if len(suspects) == 0 {
		return &finding{}
	}
	f.use.value = suspects[0].bad.spell(suspects[0].value, 8)
	if suspects[0].bad.kind == outlier {
		f.use.what = "the index"
	}
	found := f.follow(t, suspects[0].cursor, suspects[0].bad, 0)
	if len(suspects) > 1 {
		found.doubtOn("either part of the address may be the wrong one")
	}
	return found
}

// ranOff blames the failing access itself, which a loop has taken out of its object.
func (f *failure) ranOff(aimed *aim, b *breach) *finding {
	f.use.kind, f.use.what, f.use.says = Overflow, "the access", "%s was "+b.String()
	found := &finding{links: []*link{f.use}, origin: f.use, weight: fault, doubt: "the mistake may be in the loop's bound"}
	if aimed.call != nil {
		found.links = append(found.links, allocation(aimed.call, aimed.block.Addr))
	}
	return found
}

// inAllocator explains an allocator's failure: by a block that had been freed already, by a write to its own data, or by a pointer that was never a block.
func (f *failure) inAllocator(call *past.Call) *finding {
	if call == nil {
		return nil
	}
	var given, damaged *finding
	f.use.what, f.use.value = "the call of "+call.Name, ""
	argument := f.task.Go(mainStamina, func(t *past.Task) { given = f.badArgument(t, call) })
	damage := f.task.Go(mainStamina, func(t *past.Task) { damaged = f.damagedData(t) })
	_ = f.task.Await(func() bool { return argument.Done() && (given != nil || damage.Done()) }) // only an error ends the first task
	damage.Cancel()
	if given != nil {
		return given
	}
	return damaged
}

// badArgument returns the finding that what an allocator was given is not a block that the program had, if it is not.
func (f *failure) badArgument(t *past.Task, call *past.Call) *finding {
	if call.Released == 0 {
		return nil
	}
	f.use.value = hex(call.Released)
	aimed := f.aimOfArgument(t, call)
	if aimed.kind == inBlock && aimed.block.Addr == call.Released {
		if release, _ := f.releaseOf(t, aimed, call.Entry); release != nil { // if that is not known, the damage is looked for
			return freedFinding(aimed, release, nil)
		}
		return nil
	}
	if aimed.err != nil {
		return nil
	}
	found := f.follow(t, argumentOf(call), badness{kind: wild}, 0)
	if found.weight != fault {
		found.doubtOn("the mistake may be in freeing that pointer at all")
	}
	return found
}

// damagedData follows the words that the allocator has found wrong to a write from outside it.
func (f *failure) damagedData(t *past.Task) *finding {
	own := *f
	own.task = t
	var suspects []suspect
	top, err := t.Visit(f.end.At, f.thread)
	if err != nil {
		return &finding{reason: err.Error()}
	}
	word := effect.Operand{Kind: effect.Memory, Size: 8}
	for _, addr := range f.damage {
		load := &access{Step: past.Step{At: f.end.At, Thread: f.thread}, via: x86.Access{InFS: true, Index: x86.None, Base: x86.None}, start: addr, addr: addr, width: 8}
		if value, err := valueIn(top, word, load); err == nil {
			suspects = append(suspects, suspect{operand{cursorAt(load.Step, word, load, value), value, 8, 1}, badness{}})
		}
	}
	if in := t.InstructionAt(top.PC()); f.faulted && in != nil {
		own.end.Step = steplog.Step{Instruction: in}
		if a := own.faultingAccess(top, in); a != nil {
			for _, o := range addressOperands(a) {
				suspects = append(suspects, suspect{o, badness{}})
			}
		}
	} else if tested, err := own.testedValues(); err == nil {
		suspects = append(suspects, tested...)
	}
	for i := range suspects {
		suspects[i].bad = badness{internal: true}
	}
	for _, found := range f.followEach(t, suspects, 0, func(f *finding) bool { return f.weight == fault }) {
		if found.weight == fault {
			found.links = slices.DeleteFunc(found.links, func(l *link) bool { return l.kind == Copy || l.kind == Compute })
			return found
		}
	}
	return &finding{reason: "no write from outside the allocator was found in the data that it rejected"}
}
