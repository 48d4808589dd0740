package bpf

import (
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// Two registers are the same throughout. R8 and R9 last for one operation, and R0 has each result.
const (
	context = asm.R6
	frame   = asm.R7
)

// All of a firing's state is in its frame, a map's value. The verifier does not track what is kept there,
// so paths that meet have equal states and it sees each instruction about once. These words come first.
const (
	atBusy = 8 * iota
	atRow  // where in the table the station is
	atProbe
	atAux
	atTask // whose self-> it is
	atSyscall
	atTimestamp
	atLeaving // the label that a loop's body is leaving
	atTop     // the end of the locals and of the scratch in use
	atLength  // of the record
	atFault   // the Fault, its value and its Note
	atValue
	atNote
	atFaulted // the arguments of ERROR
	atThis    = atFaulted + 6*8
)

// maxFrame bounds a frame.
const maxFrame = 128 << 10

// A station is the points that one event fires, in order.
type station []*provider.Point

// A generator writes one program.
type generator struct {
	*Engine
	kind      provider.Kind
	sleepable bool
	kprobe    bool // a kernel function's arguments are in registers
	readsUser bool
	incoming  bool // the memory at hand is not that of the probe's thread

	fn      *function
	labels  label
	failing label // where a fault goes
	shift   label // makes the labels of one body differ from another's
	open    map[label]*function
	library map[string]*function
	body    *tracing.Body
	faults  bool
	fields  [4]bool // of the probes' names, those that it reads

	// Offsets in the frame.
	locals, localsEnd, message, record, recordEnd int64
	top, high, slack                              int64
}

// temporary returns room in the frame, until the caller sets top back.
func (g *generator) temporary(size int64) int64 {
	g.top += size
	g.high = max(g.high, g.top)
	return g.top - size
}

// recordSize returns how long a body's record can get, or in a loop be let get.
func recordSize(e *ir.Expr) (size int64) {
	if e == nil {
		return 0
	}
	for _, arg := range e.Args {
		size += recordSize(arg)
	}
	if e.Op == tracing.Emit {
		size += actionSize(tracing.ActionOf(e))
	} else if e.Op == ir.Loop && size > 0 {
		size += 2048
	}
	return size
}

func actionSize(a *tracing.Action) int64 {
	size := int64(8)
	for _, s := range a.Slots {
		size += s.Size
	}
	return size
}

func (g *generator) layOut(stations []station) {
	p := g.Program
	bodies := slices.Clone(g.OnError)
	for _, s := range stations {
		for _, point := range s {
			bodies = append(bodies, point.Bodies...)
		}
	}
	locals, record, seen := int64(0), 32+p.StringSize(), map[*tracing.Body]bool{}
	for _, b := range bodies {
		if !seen[b] {
			seen[b], locals, record = true, max(locals, b.Locals), max(record, recordSize(b.Code))
		}
	}
	g.top = atThis + p.ThisSize
	g.locals = g.temporary(locals + tracing.Align(p.Options.Number("scratchsize")) + 8)
	g.localsEnd, g.message = g.top, g.temporary(p.StringSize())
	g.record = g.temporary(tracing.RecordHeader + record)
	g.recordEnd, g.slack = g.top, 2*p.StringSize()
}

// shape returns a text that stations have in common if they run the same code.
func (s station) shape() (text string) {
	for _, p := range s {
		text += fmt.Sprint(";", p.Incoming)
		for _, b := range p.Bodies {
			text += fmt.Sprint(" ", b.ID)
		}
	}
	return text
}

// table returns a row for each station, the size of a row, and a station of each shape.
// A row has the number of its shape from 1, and then each point's probe and own number.
func table(stations []station) (data []byte, size int64, shapes []station) {
	numbers := map[string]int{}
	for _, s := range stations {
		size = max(size, 8+16*int64(len(s)))
	}
	data = make([]byte, int64(len(stations))*size)
	for i, s := range stations {
		if len(s) == 0 {
			continue
		}
		shape := s.shape()
		if numbers[shape] == 0 {
			shapes = append(shapes, s)
			numbers[shape] = len(shapes)
		}
		row := binary.LittleEndian.AppendUint64(data[int64(i)*size:][:0], uint64(numbers[shape]))
		for _, p := range s {
			row = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(row, uint64(p.Probe.ID)), uint64(p.Aux))
		}
	}
	return data, size, shapes
}

// program writes what runs the stations. A system call's station is at its number, and a uprobe's at its cookie.
func (g *generator) program(stations []station) (asm.Instructions, error) {
	data, rowSize, shapes := table(stations)
	rows := g.array(int64(len(data)), 1, 0)
	g.must(rows.Put(uint32(0), data))
	g.layOut(shapes)
	var places []int
	main := g.define(func() {
		done := g.label()
		g.do(asm.Mov.Reg(context, asm.R1))
		if g.kind != provider.Code && g.kind != provider.Return && g.kind != provider.Tracepoint {
			g.filter(done)
		}
		g.index(done)
		g.jump(asm.JGE.Imm(asm.R9, int32(len(stations)), ""), done)
		g.do(asm.Mov.Reg(asm.R8, asm.R9), asm.Mul.Imm(asm.R8, int32(rowSize)), asm.LoadMapValue(asm.R1, rows.FD(), 0), asm.Add.Reg(asm.R1, asm.R8), asm.LoadMem(asm.R1, asm.R1, 0, asm.DWord))
		g.jump(asm.JEq.Imm(asm.R1, 0, ""), done)
		places = g.acquire(done)
		release := g.label()
		g.put(atRow, asm.R8)
		g.put(atSyscall, asm.R9)
		word := func(offset int) {
			g.get(asm.R0, atRow)
			g.jump(asm.JGT.Imm(asm.R0, int32(int64(len(data))-rowSize), ""), release)
			g.do(asm.LoadMapValue(asm.R1, rows.FD(), 0), asm.Add.Reg(asm.R1, asm.R0), asm.LoadMem(asm.R0, asm.R1, int16(offset), asm.DWord))
		}
		for n, s := range shapes {
			word(0)
			g.when(asm.R0, asm.JEq, int64(n+1), func() {
				for i, p := range s {
					word(8 + 16*i)
					g.put(atProbe, asm.R0)
					g.do(asm.LoadMem(asm.R0, asm.R1, int16(16+16*i), asm.DWord))
					g.put(atAux, asm.R0)
					g.fire(p)
				}
				g.always(release)
			})
		}
		g.mark(release)
		g.putConstant(atBusy, 0)
		g.mark(done)
		g.do(asm.Mov.Imm(asm.R0, 0), asm.Return())
	})
	size := g.high + g.slack
	if size > maxFrame {
		return nil, refusal(fmt.Sprintf("a clause needs %d bytes for its strings and objects, and eBPF has %d", size, maxFrame))
	}
	count := ebpf.MustPossibleCPU()
	if g.preemptible() {
		count += spareFrames
	}
	frames := g.array(size, count, 0)
	for _, at := range places {
		main.code[at].Instruction = asm.LoadMapPtr(asm.R1, frames.FD())
	}
	g.name(stations)
	return assemble(main)
}

// preemptible reports whether another run of the program can start on a CPU before this one has ended.
func (g *generator) preemptible() bool {
	return g.sleepable || g.kind == provider.Code || g.kind == provider.Return
}

// spareFrames is how many frames there are besides each CPU's own, and tries how many of them a thread looks at.
const spareFrames, tries = 128, 8

// acquire finds a frame: the CPU's, or if a run that was preempted has that, a spare one.
// It returns the places of the instructions that are to name the map.
func (g *generator) acquire(done label) (places []int) {
	found := g.label()
	look := func() {
		g.do(asm.StoreMem(asm.RFP, -8, asm.R0, asm.Word), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, -8), asm.LoadMapPtr(asm.R1, 0), asm.FnMapLookupElem.Call())
		places = append(places, len(g.fn.code)-2)
		g.jump(asm.JEq.Imm(asm.R0, 0, ""), done)
		if g.do(asm.Mov.Reg(frame, asm.R0)); !g.preemptible() {
			g.always(found)
		}
		g.do(asm.Mov.Imm(asm.R0, 1), atomically(asm.Xchg, frame, asm.R0, atBusy))
		g.jump(asm.JEq.Imm(asm.R0, 0, ""), found)
	}
	g.do(asm.FnGetSmpProcessorId.Call())
	look()
	for range tries {
		g.do(asm.FnGetPrandomU32.Call(), asm.And.Imm(asm.R0, spareFrames-1), asm.Add.Imm(asm.R0, int32(ebpf.MustPossibleCPU())))
		look()
	}
	g.lose(tracing.NoFrame)
	g.always(done)
	g.mark(found)
	return places
}

// Places in the kernel's pt_regs.
const origAX, codeSegment, segment32 = 120, 136, 0x23

// index sets R9 to the number of the station.
func (g *generator) index(done label) {
	switch g.kind {
	case provider.Code, provider.Return:
		g.do(asm.Mov.Reg(asm.R1, context), asm.FnGetAttachCookie.Call(), asm.Mov.Reg(asm.R9, asm.R0))
		g.ownProcess(done)
	case provider.SyscallEntry, provider.SyscallReturn:
		g.userRegisters()
		g.do(asm.LoadMem(asm.R9, asm.R0, origAX, asm.DWord), asm.LoadMem(asm.R0, asm.R0, codeSegment, asm.Half))
		if g.kind == provider.SyscallReturn {
			g.sigreturn(done)
		}
		g.jump(asm.JGE.Imm(asm.R9, syscalls.Numbers, ""), done)
		g.when(asm.R0, asm.JEq, segment32, func() { g.do(asm.Add.Imm(asm.R9, syscalls.Numbers)) })
		if g.kind == provider.SyscallReturn { // a new thread or process starts by returning from a call that it never made
			g.do(asm.LoadMem(asm.R0, context, 8, asm.DWord))
			g.when(asm.R0, asm.JEq, 0, func() {
				for n, name := range syscalls.ByNumber() {
					if name == "clone" || name == "clone3" || name == "fork" || name == "vfork" {
						g.jump(asm.JEq.Imm(asm.R9, int32(n), ""), done)
					}
				}
			})
		}
		// Through the stack, the paths above become one for the verifier.
		g.do(asm.StoreMem(asm.RFP, -4, asm.R9, asm.Word), asm.LoadMem(asm.R9, asm.RFP, -4, asm.Word))
	default:
		g.set(asm.R9, 0)
	}
}

// ownProcess goes to done if the upper half of the cookie in R9 is the id of another process, and clears that half.
// Some kernels run a uprobe's program for all who share the memory, and a child of vfork has its own attachment.
func (g *generator) ownProcess(done label) {
	g.do(asm.Mov.Reg(asm.R8, asm.R9), asm.RSh.Imm(asm.R8, 32), asm.Mov.Reg32(asm.R9, asm.R9))
	g.when(asm.R8, asm.JNE, 0, func() {
		g.ids()
		g.do(asm.RSh.Imm(asm.R0, 32))
		g.when(asm.R0, asm.JNE, 0, func() { g.jump(asm.JNE.Reg(asm.R0, asm.R8, ""), done) }) // 0 is in another name space
	})
}

// sigreturn puts back in R9 the number that rt_sigreturn has replaced by -1. R0 has the code segment.
func (g *generator) sigreturn(done label) {
	g.when(asm.R9, asm.JEq, -1, func() {
		g.jump(asm.JEq.Imm(asm.R0, segment32, ""), done) // there it may be either of two calls
		g.do(asm.LoadMem(asm.R1, context, 8, asm.DWord))
		g.jump(asm.JEq.Imm(asm.R1, -int32(syscall.ENOSYS), ""), done) // the program itself has asked for call -1
		g.set(asm.R9, int64(slices.Index(syscalls.ByNumber(), "rt_sigreturn")))
	})
}

// ids sets R0 to the process id in its upper half and the thread id in its lower, as the tracer's name space has them.
func (g *generator) ids() {
	if g.namespace.Inode == 0 {
		g.do(asm.FnGetCurrentPidTgid.Call())
		return
	}
	g.set(asm.R1, int64(g.namespace.Device))
	g.set(asm.R2, int64(g.namespace.Inode))
	g.do(asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, -32), asm.Mov.Imm(asm.R4, 8), asm.FnGetNsCurrentPidTgid.Call(), asm.LoadMem(asm.R0, asm.RFP, -32, asm.DWord))
}

// filter goes to out unless the thread is the target's or a descendant's.
func (g *generator) filter(out label) {
	if g.Root == 0 {
		return
	}
	g.ids()
	g.do(asm.RSh.Imm(asm.R0, 32))
	g.when(asm.R0, asm.JNE, int64(g.Root), func() {
		g.do(asm.FnGetCurrentTask.Call())
		g.onTask(g.members(), asm.FnMapLookupElem)
		g.jump(asm.JEq.Imm(asm.R0, 0, ""), out)
	})
}

// onTask calls a helper of a map whose key is the task in R0.
func (g *generator) onTask(m *ebpf.Map, helper asm.BuiltinFunc) {
	g.do(asm.StoreMem(asm.RFP, -40, asm.R0, asm.DWord), asm.LoadMapPtr(asm.R1, m.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, -40),
		asm.Mov.Reg(asm.R3, asm.R2), asm.Mov.Imm(asm.R4, 0), helper.Call())
}

// traced is filter for the task whose self-> it is, given its process id. It sets R0 to 1 or 0.
func (g *generator) traced(pid *ir.Expr) {
	end := g.label()
	if g.Root != 0 {
		g.number(pid)
		g.when(asm.R0, asm.JNE, int64(g.Root), func() {
			g.get(asm.R0, atTask)
			g.onTask(g.members(), asm.FnMapLookupElem)
			g.when(asm.R0, asm.JEq, 0, func() {
				g.set(asm.R0, 0)
				g.always(end)
			})
		})
	}
	g.set(asm.R0, 1)
	g.mark(end)
}

// helper returns a program of the tracer's own.
func (e *Engine) helper(body func(g *generator, done label)) *ebpf.Program {
	g := e.generator(provider.Tracepoint)
	code, err := assemble(g.define(func() {
		done := g.label()
		g.do(asm.Mov.Reg(context, asm.R1))
		body(g, done)
		g.mark(done)
		g.do(asm.Mov.Imm(asm.R0, 0), asm.Return())
	}))
	e.must(err)
	p, err := e.load(&ebpf.ProgramSpec{Type: ebpf.RawTracepoint, Instructions: code})
	e.must(err)
	return p
}

func (e *Engine) generator(kind provider.Kind) *generator {
	return &generator{Engine: e, kind: kind, labels: firstLabel, open: map[label]*function{}, library: map[string]*function{}}
}
