package agent

import (
	"github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/target"
)

// CodeSize is room enough for the agent's code.
const CodeSize = 24 << 10

// A Code is the agent's, for one address. It uses none of the program's stack, and none of its vector registers.
type Code struct {
	Bytes []byte
	Entry uint64

	// Exempt is the part whose system calls are not to be dispatched.
	Exempt target.Range

	phases   []span
	handlers map[int]uint64
}

// A Phase says how far a thread has come in the agent, and so where the program's registers are.
type Phase uint8

// The phases. From Saved on, the registers are in the thread's slot.
const (
	Outside  Phase = iota
	Entering       // they are still in place, but for rcx and r11. The latter has the address of the stub's syscall instruction
	Saving         // the same, but rsp is in the slot
	Saved          // the call has not been made
	Calling        // the thread is in it, or it has just ended with its result in rax
	Returned       // it has ended, and is in no record
	Applying       // a replay has begun to apply its record
	Done           // it is recorded or replayed. The slot is the current one
)

type span struct {
	start uint64
	phase Phase
}

// PhaseAt returns the phase of a thread that is about to run the instruction at an address.
func (c *Code) PhaseAt(pc uint64) (phase Phase) {
	for _, s := range c.phases {
		if pc >= s.start {
			phase = s.phase
		}
	}
	return phase
}

// What the code keeps in registers, from Saved on.
const (
	slot = amd64.RBX
	data = amd64.RBP
	sum  = amd64.R13
)

func inSlot(field int) amd64.Mem { return amd64.At(slot, field) }
func inData(field int) amd64.Mem { return amd64.At(data, field) }

// saved returns where a slot has a register of the program's.
func saved(base, r amd64.Reg) amd64.Mem { return amd64.At(base, registersAt+8*int(r-amd64.RAX)) }

// arguments are the registers of a system call's.
var arguments = [6]amd64.Reg{amd64.RDI, amd64.RSI, amd64.RDX, amd64.R10, amd64.R8, amd64.R9}

func argument(n int) amd64.Mem     { return saved(slot, arguments[n]) }
func lentArgument(n int) amd64.Mem { return inSlot(lentAt + 8*n) }

// A generator writes the code.
type generator struct {
	*amd64.Assembler
	starts []amd64.Label
	phases []Phase

	// Places that all parts jump to.
	refuse, record, replay, done amd64.Label
}

// Generate returns the code as it must be at an address.
func Generate(at uint64) (*Code, error) {
	g := &generator{Assembler: amd64.New(at)}
	g.refuse, g.record, g.replay, g.done = g.NewLabel(), g.NewLabel(), g.NewLabel(), g.NewLabel()
	g.enter()
	handlers := g.handleAll()
	g.Bind(g.refuse)
	g.Mov(amd64.RAX, saved(slot, amd64.RAX))
	g.Mov(amd64.RCX, inSlot(stubAt))
	g.restore()
	ring := g.NewLabel()
	g.makeCall(ring)
	exemptEnd := g.Here()
	g.callTracer(ring)
	g.replayCall()
	g.leave()
	g.begin(Outside)

	code, err := g.Assemble()
	if err != nil {
		return nil, err
	}
	c := &Code{Bytes: code, Entry: at, Exempt: target.Range{Addr: at, Size: g.Addr(exemptEnd) - at}, handlers: map[int]uint64{}}
	for i, start := range g.starts {
		c.phases = append(c.phases, span{g.Addr(start), g.phases[i]})
	}
	for number, handler := range handlers {
		c.handlers[number] = g.Addr(handler)
	}
	return c, nil
}

// handleAll writes the code of each call, and returns where that is by the call's number.
func (g *generator) handleAll() map[int]amd64.Label {
	handlers, calls := map[int]amd64.Label{}, syscalls.PlainCalls()
	for i := range calls {
		call := &calls[i]
		if _, begun := handlers[call.Number]; !begun {
			handlers[call.Number] = g.Here()
		}
		if i+1 == len(calls) || calls[i+1].Number != call.Number {
			g.handle(call, g.refuse)
			continue
		}
		other := g.NewLabel()
		g.handle(call, other)
		g.Bind(other)
	}
	return handlers
}

// begin starts a phase.
func (g *generator) begin(phase Phase) {
	g.starts, g.phases = append(g.starts, g.Here()), append(g.phases, phase)
}

// enter saves the registers, and goes to the call's own code. A stub has put the address of the data in rcx.
func (g *generator) enter() {
	g.begin(Entering)
	g.Mov(amd64.RCX, amd64.At(amd64.RCX, currentAt))
	for r := amd64.RAX; r <= amd64.R15; r++ {
		if r != amd64.RCX && r != amd64.R11 {
			g.Mov(saved(amd64.RCX, r), r)
		}
	}
	g.Mov(amd64.At(amd64.RCX, stubAt), amd64.R11)
	g.begin(Saving)
	g.Lea(amd64.RSP, saved(amd64.RCX, amd64.R11).Plus(8))
	g.Pushf()
	g.Mov(amd64.RSP, saved(amd64.RCX, amd64.RSP))
	g.begin(Saved)
	g.Cld()
	g.Mov(slot, amd64.RCX)
	for n, r := range arguments {
		g.Mov(lentArgument(n), r)
	}
	g.Mov(data, amd64.At(amd64.R11, stubData))
	g.Mov(amd64.RCX, amd64.At(amd64.R11, stubReturn))
	g.Mov(saved(slot, amd64.RCX), amd64.RCX)
	g.Cmp(amd64.RAX, amd64.Imm(numbers))
	g.Jcc(amd64.AboveEqual, g.refuse)
	g.Mov(amd64.RCX, amd64.Indexed(data, amd64.RAX, 8, handlersAt))
	g.Test(amd64.RCX, amd64.RCX)
	g.Jcc(amd64.Zero, g.refuse)
	g.Jmp(amd64.RCX)
}

// leave goes back to the program with the call's result.
func (g *generator) leave() {
	g.Bind(g.done)
	g.Mov(amd64.RAX, inSlot(resultAt))
	g.Mov(amd64.RCX, saved(slot, amd64.RCX))
	g.restore()
}

// restore gives the program its registers, but for rax, and jumps to the address in rcx.
func (g *generator) restore() {
	g.Lea(amd64.RSP, saved(slot, amd64.R11))
	g.Popf()
	for r := amd64.R15; r > amd64.RCX; r-- {
		if r != slot {
			g.Mov(r, saved(slot, r))
		}
	}
	g.Mov(slot, saved(slot, slot))
	g.Jmp(amd64.RCX)
}
