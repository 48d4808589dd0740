package bpf

import (
	"github.com/cilium/ebpf/asm"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// saved has the place in pt_regs of each register, by its DWARF number.
var saved = map[int64]int16{15: 0, 14: 8, 13: 16, 12: 24, 6: 32, 3: 40, 11: 48, 10: 56, 9: 64, 8: 72, 0: 80, 2: 88, 1: 96, 4: 104, 5: 112,
	63: origAX, 16: 128, 51: codeSegment, 49: 144, 7: 152, 52: 160}

// The registers of the arguments of a call, of a system call, and of one from a 32-bit program.
var (
	callRegisters      = []int64{5, 4, 1, 2, 8, 9}
	syscallRegisters   = []int64{5, 4, 1, 10, 8, 9}
	syscallRegisters32 = []int64{3, 2, 1, 4, 5, 6}
)

// userRegisters points R0 at the thread's pt_regs. The verifier knows their type, so they are read without a further call.
func (g *generator) userRegisters() {
	g.do(asm.FnGetCurrentTaskBtf.Call(), asm.Mov.Reg(asm.R1, asm.R0), asm.FnTaskPtRegs.Call())
}

// register reads one. In a sample that is as it was found, in the kernel or not, unless the process's own is wanted.
func (g *generator) register(n int64, user bool) {
	base := context
	inProcess := g.kind == provider.Code || g.kind == provider.Return
	if !inProcess && (user || g.kind != provider.Profile) {
		g.userRegisters()
		base = asm.R0
	}
	g.do(asm.LoadMem(asm.R0, base, saved[n], asm.DWord))
}

func (g *generator) ask(e *ir.Expr) {
	var a int64
	if len(e.Args) > 0 {
		a = e.Args[0].N
	}
	switch q := tracing.Question(e.N); q {
	case tracing.UserRegister:
		g.register(a, true)
	case tracing.Word:
		g.word(a)
	case tracing.SyscallArg:
		g.userRegisters()
		g.do(asm.Mov.Reg(asm.R2, asm.R0), asm.LoadMem(asm.R0, asm.R2, saved[syscallRegisters[a]], asm.DWord))
		g.get(asm.R1, atSyscall)
		g.when(asm.R1, asm.JGT, syscalls.Numbers-1, func() { g.do(asm.LoadMem(asm.R0, asm.R2, saved[syscallRegisters32[a]], asm.DWord)) })
	case tracing.SyscallNumber, tracing.Aux, tracing.ProbeID, tracing.Task, tracing.FaultArg:
		g.get(asm.R0, map[tracing.Question]int64{tracing.SyscallNumber: atSyscall, tracing.Aux: atAux, tracing.ProbeID: atProbe, tracing.Task: atTask, tracing.FaultArg: atFaulted + 8*a}[q])
	case tracing.Pid, tracing.Tid, tracing.UID, tracing.GID:
		if q == tracing.Pid || q == tracing.Tid {
			g.ids()
		} else {
			g.do(asm.FnGetCurrentUidGid.Call())
		}
		if q == tracing.Pid || q == tracing.GID {
			g.do(asm.RSh.Imm(asm.R0, 32))
		}
		g.do(asm.Mov.Reg32(asm.R0, asm.R0))
	case tracing.Traced:
		g.traced(e.Args[0])
	case tracing.CPU:
		g.do(asm.FnGetSmpProcessorId.Call())
	case tracing.Random:
		g.do(asm.FnGetPrandomU32.Call())
	case tracing.WallOffset:
		g.set(asm.R0, g.WallOffset)
	case tracing.Timestamp:
		g.get(asm.R0, atTimestamp)
		g.when(asm.R0, asm.JEq, 0, func() {
			g.do(asm.FnKtimeGetNs.Call())
			g.put(atTimestamp, asm.R0)
		})
	case tracing.Signal:
		g.number(e.Args[0])
		g.do(asm.Mov.Reg(asm.R1, asm.R0), asm.FnSendSignal.Call())
	case tracing.Stop:
		g.do(asm.Mov.Imm(asm.R1, int32(g.StopSignal)), asm.FnSendSignalThread.Call())
	case tracing.Chill:
		g.chill(e)
	case tracing.KernelStack:
		g.point(asm.R2, g.offset(a))
		g.do(asm.Mov.Reg(asm.R1, context), asm.Mov.Imm(asm.R3, int32(8*e.Args[1].N)), asm.Mov.Imm(asm.R4, 0), asm.FnGetStack.Call())
		g.when(asm.R0, asm.JSLT, 0, func() { g.set(asm.R0, 0) })
		g.do(asm.RSh.Imm(asm.R0, 3))
	case tracing.UnwindRow:
		g.unwindRow(e)
	default:
		g.refuse(e, "ask this")
	}
}

// word reads an argument of a tracepoint or a kernel function. With -1 it is the result.
func (g *generator) word(i int64) {
	switch {
	case g.kprobe && i < 0:
		g.do(asm.LoadMem(asm.R0, context, saved[0], asm.DWord))
	case g.kprobe && i < int64(len(callRegisters)):
		g.do(asm.LoadMem(asm.R0, context, saved[callRegisters[i]], asm.DWord))
	case g.kprobe:
		panic(refusal("a kprobe can read only the first six arguments"))
	case g.kind == provider.KernelEntry || g.kind == provider.KernelReturn:
		// Read through a helper, it is a plain number and not a pointer that the verifier follows.
		word := g.temporary(8)
		g.do(asm.Mov.Reg(asm.R1, context), asm.Mov.Imm(asm.R2, int32(i)))
		if i < 0 {
			g.point(asm.R2, word)
			g.do(asm.FnGetFuncRet.Call())
		} else {
			g.point(asm.R3, word)
			g.do(asm.FnGetFuncArg.Call())
		}
		g.get(asm.R0, word)
	default:
		g.do(asm.LoadMem(asm.R0, context, int16(8*i), asm.DWord))
	}
}

func (g *generator) chill(e *ir.Expr) {
	until, end := g.kept(e.Args[0]), g.label()
	g.open[end] = g.fn
	g.do(asm.FnKtimeGetNs.Call())
	g.get(asm.R1, until)
	g.do(asm.Add.Reg(asm.R0, asm.R1))
	g.put(until, asm.R0)
	g.loop(1<<23, func() {
		for range 4 { // so that the most rounds last long enough
			g.do(asm.FnKtimeGetNs.Call())
		}
		g.get(asm.R1, until)
		g.do(asm.Sub.Reg(asm.R0, asm.R1))
		g.when(asm.R0, asm.JSGE, 0, func() { g.leave(end) })
	})
	g.mark(end)
	g.set(asm.R0, 0)
}

// commSize is the room that a command's name takes.
const commSize = 16

func (g *generator) comm(at int64) {
	g.zero(at, min(commSize, g.Program.StringSize()))
	g.point(asm.R1, at)
	g.do(asm.Mov.Imm(asm.R2, int32(min(commSize, g.Program.Options.Number("strsize")+1))), asm.FnGetCurrentComm.Call())
}

func (g *generator) askText(at int64, e *ir.Expr) {
	size := g.Program.StringSize()
	if tracing.Question(e.N) == tracing.ExecName {
		g.zero(at, size)
		g.comm(at)
		return
	}
	field, key := e.Args[0].N, g.temporary(8)
	g.fields[field] = true
	g.get(asm.R0, atProbe)
	g.do(asm.LSh.Imm(asm.R0, 2), asm.Add.Imm(asm.R0, int32(field)))
	g.put(key, asm.R0)
	g.onKey(g.namesMap(), key, asm.FnMapLookupElem)
	g.do(asm.Mov.Reg(asm.R3, asm.R0), asm.Mov.Imm(asm.R2, int32(size)))
	g.point(asm.R1, at)
	g.do(asm.FnProbeReadKernel.Call()) // an empty name has no row, and reads as zeros
}

// name gives the kernel those fields of the probes' names that the program reads.
func (g *generator) name(stations []station) {
	keys, texts, size := []uint64{}, []byte{}, g.Program.StringSize()
	add := func(p *tracing.Probe) {
		for field, read := range g.fields {
			key, text := uint64(4*p.ID+field), p.Field(int64(field))
			if read && text != "" && !g.named[key] {
				text = text[:min(int64(len(text)), g.Program.Options.Number("strsize"))]
				g.named[key], keys, texts = true, append(keys, key), append(append(texts, text...), make([]byte, size-int64(len(text)))...)
			}
		}
	}
	add(g.Program.Probes[2])
	for _, s := range stations {
		for _, p := range s {
			add(p.Probe)
		}
	}
	if len(keys) > 0 {
		_, err := g.namesMap().BatchUpdate(keys, asRows(texts, int(size)), nil)
		g.must(err)
	}
}
