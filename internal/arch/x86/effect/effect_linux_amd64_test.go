package effect_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/arch/x86/effect"
	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/target"
)

var count = flag.Int("instructions", 6000, "how many random instructions to run")

const (
	dataAt, dataSize = 2 * target.PageSize, 1024
	arithmetic       = 0x8d5 // the flags
)

// A state is what an instruction can change.
type state struct {
	general [16][8]byte
	vectors [32][64]byte
	masks   [8][8]byte
	flags   uint64
	memory  [dataSize]byte
}

func (s *state) register(n int) uint64 { return binary.LittleEndian.Uint64(s.general[n][:]) }

// A bench is a process in which single instructions are run.
type bench struct {
	*testing.T
	process target.Shelter
	task    target.Task
	base    uint64
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t}
	p, err := new(ptrace.Tracer).Launch(ptrace.Command{Argv: []string{"/bin/true"}})
	b.must(err)
	t.Cleanup(func() { _ = p.Close() })
	context, err := p.(target.Original).Tasks()[0].Context()
	b.must(err)
	replica, err := p.(target.Original).Fork()
	b.must(err)
	t.Cleanup(func() { _ = replica.Close() })
	b.process = replica.(target.Shelter)
	b.task, err = replica.AddTask(1, context)
	b.must(err)
	b.must(replica.Mount(b.task))
	b.base, err = b.process.Shelter(0, 4*target.PageSize, target.Range{Addr: target.PageSize, Size: target.PageSize})
	b.must(err)
	return b
}

// eachWide calls do with the bytes of each vector and mask register in a state, and with its parts in the processor's layout.
func eachWide(s *state, vectors []byte, do func(own, part []byte)) {
	area := x86.Xsave{Data: vectors, Offset: x86.SavedLayout(len(vectors), nil)}
	visit := func(name string, own []byte) {
		parts, components, _ := area.Parts(name, len(own)) // it gives those that the processor has
		binary.LittleEndian.PutUint64(vectors[x86.FxsaveSize:], binary.LittleEndian.Uint64(vectors[x86.FxsaveSize:])|components)
		for _, part := range parts {
			do(own[:len(part)], part)
			own = own[len(part):]
		}
	}
	for n := range s.vectors {
		visit(fmt.Sprint("zmm", n), s.vectors[n][:])
	}
	for n := range s.masks {
		visit(fmt.Sprint("k", n), s.masks[n][:])
	}
}

// run returns the state after an instruction, or nil if that has faulted.
func (b *bench) run(code []byte, before *state) *state {
	c, err := b.task.Context()
	b.must(err)
	for n := range before.general {
		c.Set(x86.Numbers[n], before.register(n))
	}
	c.Set(arch.AMD64.PC, b.base)
	c.Set(target.SpilledFlags, before.flags|0x202)
	c.Vectors = slices.Clone(c.Vectors)
	eachWide(before, c.Vectors, func(own, part []byte) { copy(part, own) })
	b.must(b.task.SetContext(c))
	b.must(b.process.Write(b.base, append(slices.Clone(code), 0xcc)))
	b.must(b.process.Write(b.base+dataAt, before.memory[:]))
	mishap, err := b.process.RunAlone(time.Minute)
	b.must(err)
	c, err = b.task.Context()
	b.must(err)
	if mishap.Kind != target.Trapped || c.Values[arch.AMD64.PC] != b.base+uint64(len(code))+1 {
		return nil
	}
	after := *before
	for n := range after.general {
		binary.LittleEndian.PutUint64(after.general[n][:], c.Values[x86.Numbers[n]])
	}
	after.flags = c.Values[target.SpilledFlags] & arithmetic
	eachWide(&after, c.Vectors, func(own, part []byte) { copy(own, part) })
	b.must(b.process.Read(b.base+dataAt, after.memory[:]))
	return &after
}

func randomCode(r *rand.Rand) (code []byte) {
	one := func(choices string) byte { return choices[r.IntN(len(choices))] }
	any := func() byte { return byte(r.Uint32()) }
	switch form := r.IntN(8); form {
	case 0, 1:
		code = []byte{0xc4, any()&0xe0 | one("\x01\x01\x02\x03"), any() | one("\x00\x78")}
	case 2:
		code = []byte{0x62, any()&0xf0 | one("\x01\x01\x02\x03"), any() | 4 | one("\x00\x78"), any()&0x80 | one("\x08\x28\x48") | any()&one("\x00\x07")}
	default:
		code = []byte([]string{"", "", "\x66", "\x66", "\xf2", "\xf3"}[r.IntN(6)])
		if r.IntN(2) == 0 {
			code = append(code, 0x40|any()&15)
		}
		code = append(code, []string{"", "", "\x0f", "\x0f", "\x0f", "\x0f\x38", "\x0f\x3a"}[r.IntN(7)]...)
	}
	code = append(code, any(), any()|one("\x00\xc0"))
	for range x86.MaxLen {
		code = append(code, any())
	}
	return code
}

// A trial is one instruction, with the offsets in the data of what it addresses.
type trial struct {
	*effect.Effect
	at []int
}

// aim makes the instruction's addresses lie in the data, and reports whether it could.
func (t *trial) aim(s *state, data uint64) bool {
	set := func(n int, v uint64) { binary.LittleEndian.PutUint64(s.general[n][:], v) }
	address := func(a x86.Access) uint64 {
		addr := uint64(a.Disp)
		if a.Base != x86.None {
			addr += s.register(a.Base)
		}
		if a.Index != x86.None {
			addr += s.register(a.Index) * uint64(a.Scale)
		}
		return addr
	}
	if t.Repeats {
		set(effect.RCX, 1)
	}
	for i, a := range t.Addresses {
		if a.Base == x86.None || a.InFS {
			return false
		}
		set(a.Base, s.register(a.Base)+data+128*uint64(i+1)-address(a))
	}
	for _, a := range t.Addresses {
		t.at = append(t.at, int(address(a)-data))
	}
	return !slices.ContainsFunc(t.at, func(at int) bool { return at < 0 || at > dataSize/2 })
}

// bytes returns those of an operand and all after it, or nil.
func (t *trial) bytes(s *state, o effect.Operand) []byte {
	switch o.Kind {
	case effect.General:
		return s.general[o.N][o.Offset:]
	case effect.Vector:
		return s.vectors[o.N][:]
	case effect.Mask:
		return s.masks[o.N][:]
	case effect.Memory:
		return s.memory[t.at[o.N]:]
	}
	return nil
}

// predict returns the state that the effect describes. What that leaves open is taken from the processor's.
func (t *trial) predict(before, after *state) *state {
	want, tested := *before, before
	if t.Afterwards {
		tested = after
	}
	holds := x86.Inst{Cond: t.Condition}.Taken(tested.flags)
	want.general[effect.RSP] = after.general[effect.RSP]
	for _, w := range t.Writes {
		to := t.bytes(&want, w.To)
		if w.To.Kind == effect.Flags {
			want.flags = after.flags
		}
		if to == nil || w.When == effect.IfTrue && !holds || w.When == effect.IfFalse && holds {
			continue
		}
		if w.Clears {
			clear(to[w.To.Size:])
		}
		for i := range w.To.Size {
			to[i] = t.predictByte(w, i, before, after, to[i])
		}
	}
	want.general[effect.RSP] = after.general[effect.RSP]
	return &want
}

func (t *trial) predictByte(w effect.Write, i int, before, after *state, old byte) byte {
	if t.Masked != 0 && binary.LittleEndian.Uint64(before.masks[t.Masked][:])>>(i/t.Element)&1 == 0 {
		if t.Zeroing {
			return 0
		}
		return old
	}
	if w.Op != effect.Copy {
		return t.bytes(after, w.To)[i]
	}
	from, at := w.Pick(i)
	switch source := t.bytes(before, w.From[max(from, 0)]); {
	case from == effect.Zero:
		return 0
	case from == effect.Kept:
		return old
	case source == nil:
		return t.bytes(after, w.To)[i]
	case from == effect.Sign:
		return byte(int8(source[at]) >> 7)
	default:
		return source[at]
	}
}

// untestable reports whether an instruction leaves the bench, changes what the bench cannot set again, or writes where no Effect says.
func untestable(code []byte, in x86.Inst, e *effect.Effect) bool {
	name := e.Op.String()
	starts := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	elsewhere := strings.Contains(name, "SCATTER") || starts("BT") && len(e.Writes) > 1 && e.Writes[0].To.Kind == effect.Elsewhere ||
		slices.ContainsFunc(code[:3], func(b byte) bool { return b == 0x65 || b == 0x67 })
	return in.Flow != x86.Plain || in.Ends || in.Kernel || e.Op == 0 || elsewhere || strings.Contains(name, "MASKMOV") ||
		slices.ContainsFunc(strings.Fields("XSAVE FXSAVE XRSTOR FXRSTOR LDMXCSR VLDMXCSR WR POPF ENTER IRET LAR LSL VER LFS LGS LSS SGDT SIDT SLDT SMSW STR"), starts)
}

// TestAgainstTheProcessor runs random instructions on random states. Every byte must be as the effect says.
func TestAgainstTheProcessor(t *testing.T) {
	b, r := newBench(t), rand.New(rand.NewPCG(1, 2))
	noise := rand.NewChaCha8([32]byte{})
	wrong, names := map[string]bool{}, map[string]bool{}
	for ran := 0; ran < *count; {
		code := randomCode(r)
		in, err := x86.Decode(code, b.base, 64)
		if err != nil || x86.ReadsProcessor(code) {
			continue
		}
		e, known := effect.Of(in, code)
		if !known || untestable(code, in, e) {
			continue
		}
		before := &state{flags: r.Uint64() & arithmetic}
		for n := range before.vectors {
			_, _ = noise.Read(before.vectors[n][:])
			_, _ = noise.Read(before.general[n%16][:])
			_, _ = noise.Read(before.masks[n%8][:])
		}
		_, _ = noise.Read(before.memory[:])
		one := &trial{Effect: e}
		if !one.aim(before, b.base+dataAt) {
			continue
		}
		after := b.run(code[:in.Len], before)
		if after == nil {
			continue
		}
		ran++
		names[e.Op.String()] = true
		want := one.predict(before, after)
		c, err := b.task.Context()
		b.must(err)
		had := *before // the parts of registers that this processor lacks are left out
		area := slices.Clone(c.Vectors)
		eachWide(want, area, func(own, part []byte) { copy(part, own) })
		eachWide(&had, area, func(own, part []byte) { copy(own, part) })
		want.vectors, want.masks = had.vectors, had.masks
		if *want != *after && !wrong[e.Op.String()] {
			wrong[e.Op.String()] = true
			text, _ := x86.Text(code, 0, 64, nil)
			t.Errorf("% x (%s): registers %t, vectors %t, masks %t, flags %t, memory %t", code[:in.Len], text,
				want.general == after.general, want.vectors == after.vectors, want.masks == after.masks, want.flags == after.flags, want.memory == after.memory)
		}
	}
	if len(names) < 300 {
		t.Errorf("only %d kinds of instruction ran", len(names))
	}
}
