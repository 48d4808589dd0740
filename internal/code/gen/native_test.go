//go:build linux && amd64

package gen

import (
	"bytes"
	"flag"
	"io"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"testing"
	"unsafe"

	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/eval"
	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/testbed"
)

var programs = flag.Int("programs", 1500, "how many random programs TestAgainstEvaluator runs")

const trialAt, arithmeticFlags, trapFlag = 0x10000000, 0x8d5, 0x100

// A state and a trial are laid out as in testdata/run.c.
type state struct {
	general        [16]uint64
	flags, control uint64
	vectors        [32]uint64
}

type trial struct {
	before, after                     state
	start, lowered, end, depth, frame uint64
	caller, spoilt, steps             uint64
	recoveries                        [1024][2]uint64
	spills                            [1024][4]uint64
	ownFrame                          [FrameSize]byte
	stack                             [1024]byte
	code                              [40000]byte
	memory                            [memorySize]byte // which is mapped apart
}

// addressOf returns where a field of the trial is when that runs.
func addressOf[T any](t *trial, field *T) uint64 {
	return trialAt + uint64(uintptr(unsafe.Pointer(field))-uintptr(unsafe.Pointer(t)))
}

func (t *trial) at(field *uint64) x.Mem { return x.Rel(x.Abs(addressOf(t, field))) }

func (t *trial) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(t)), unsafe.Sizeof(*t)) }

const stackPointer, stackTop = 7, 1000

func newTrial(r *rand.Rand) *trial {
	t := new(trial)
	s := &t.before
	for i := range s.general {
		s.general[i] = uint64(randomNumber(r))
	}
	for i := range s.vectors {
		s.vectors[i] = uint64(randomNumber(r))
	}
	s.general[stackPointer] = addressOf(t, &t.stack[stackTop])
	s.flags = r.Uint64() & arithmeticFlags
	s.control = r.Uint64() & 0xffff // any rounding, with any exceptions unmasked
	for i := range t.memory {
		t.memory[i] = byte(randomNumber(r))
	}
	for i := range t.stack {
		t.stack[i] = byte(i)
	}
	return t
}

var preserved = []x.Reg{x.RBX, x.RBP, x.R12, x.R13, x.R14, x.R15}

// assemble writes a function that takes on the state, runs a program as a handler, and notes the state again.
func (t *trial) assemble(program *ir.Expr, ownFrame, stepped bool) error {
	a := x.New(addressOf(t, &t.code))
	for _, r := range preserved {
		a.Push(r)
	}
	a.Mov(t.at(&t.caller), x.RSP)
	a.Ldmxcsr(t.at(&t.before.control))
	for i := range 16 {
		a.MovupsLoad(x.XMM(i), t.at(&t.before.vectors[2*i]))
	}
	a.Push(x.Imm(t.before.flags | uint64(ir.Truth(stepped).N)*trapFlag))
	a.Popf()
	for i, r := range numbered {
		a.Mov(r, t.at(&t.before.general[i]))
	}
	if ownFrame {
		t.frame = addressOf(t, &t.ownFrame)
	}
	start := a.Here()
	routine := Write(a, Options{Handler: true, Frame: t.frame}, func(g *Generator) { g.Effect(program) })
	end := a.Here()
	for i, r := range numbered {
		a.Mov(t.at(&t.after.general[i]), r)
	}
	a.Mov(x.RSP, t.at(&t.caller))
	a.Pushf()
	a.Pop(t.at(&t.after.flags))
	a.Push(x.Imm(0))
	a.Popf()
	a.Stmxcsr(t.at(&t.after.control))
	for i := range 16 {
		a.MovupsStore(t.at(&t.after.vectors[2*i]), x.XMM(i))
	}
	for i := range preserved {
		a.Pop(preserved[len(preserved)-1-i])
	}
	a.Ret()

	code, err := a.Assemble()
	if err != nil {
		return err
	}
	copy(t.code[:], code)
	t.start, t.lowered, t.end, t.depth = a.Addr(start), a.Addr(routine.Lowered), a.Addr(end), uint64(routine.Depth())
	for i, r := range routine.Recoveries {
		t.recoveries[i] = [2]uint64{a.Addr(r.At), a.Addr(r.To)}
	}
	for i, l := range routine.Spills(a) {
		t.spills[i] = [4]uint64{uint64(l.Register), uint64(l.Slot), addressOf(t, &t.code[l.From]), addressOf(t, &t.code[l.To])}
	}
	return nil
}

// A model is a trial's thread, as the evaluator sees it.
type model struct {
	*target.Bytes
	*state
}

func (m model) Write(addr uint64, p []byte) error {
	if err := m.Read(addr, make([]byte, len(p))); err != nil {
		return err
	}
	copy(m.Data[addr-m.Base:], p)
	return nil
}

func (m model) Register(n int) (int64, error) {
	if n < len(m.general) {
		return int64(m.general[n]), nil
	}
	return int64(m.vectors[2*(n%ir.Upper-ir.Vector0)+n/ir.Upper]), nil
}

// startRunner builds and starts run.c, and returns the function that has it run a trial.
func startRunner(t *testing.T) func(*trial) error {
	path := filepath.Join(t.TempDir(), "run")
	testbed.Run(t, "testdata", "gcc", "-O1", "-fPIE", "-pie", "run.c", "-o", path)
	cmd := exec.Command(path)
	in, _ := cmd.StdinPipe() // Start reports any failure
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return func(tr *trial) error {
		if _, err := in.Write(tr.bytes()); err != nil {
			return err
		}
		_, err := io.ReadFull(out, tr.bytes())
		return err
	}
}

// TestAgainstEvaluator runs random programs on the processor. Each must leave memory as the evaluator does, and
// all else as it was. Some are stepped through, to see that a thread could be taken back from any instruction.
func TestAgainstEvaluator(t *testing.T) {
	run := startRunner(t)
	refused, faulted := 0, 0
	for seed := range *programs {
		r := rand.New(rand.NewPCG(uint64(seed), 21))
		tr, program := newTrial(r), randomProgram(r)
		ownFrame, stepped := seed%2 == 0, seed%5 == 0
		if tr.assemble(program, ownFrame, stepped) != nil {
			refused++
			continue
		}
		want := model{&target.Bytes{Base: memoryAt, Data: bytes.Clone(tr.memory[:])}, &tr.before}
		m := eval.Machine{Thread: want}
		if _, ok := m.Run(program); !ok {
			t.Fatalf("seed %d: the program does not catch %+v", seed, m.Failure)
		}
		if m.Failure.Note != 0 {
			faulted++
		}
		stack := tr.stack
		if err := run(tr); err != nil {
			t.Fatalf("seed %d: the code has crashed: %v", seed, err)
		}
		tr.after.flags &= arithmeticFlags
		untouched := stackTop - redZone
		if ownFrame {
			untouched = 0
		}
		switch {
		case !bytes.Equal(tr.memory[:], want.Data):
			t.Fatalf("seed %d: the code's results are\n% x, and the evaluator's\n% x", seed, tr.memory[:resultsSize], want.Data[:resultsSize])
		case tr.after != tr.before:
			t.Fatalf("seed %d: the registers were\n%x, and are\n%x", seed, tr.before, tr.after)
		case !bytes.Equal(tr.stack[untouched:], stack[untouched:]):
			t.Fatalf("seed %d: the stack has changed", seed)
		case tr.spoilt != 0 || stepped && tr.steps == 0:
			t.Fatalf("seed %d: the registers cannot be had back at offset %#x, in %d steps", seed, tr.spoilt-tr.start, tr.steps)
		}
	}
	t.Logf("of %d programs, %d were too large, and %d met a fault", *programs, refused, faulted)
	if refused > *programs/20 || faulted < *programs/10 {
		t.Error("the programs are not varied enough")
	}
}
