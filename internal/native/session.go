package native

import (
	"errors"
	"fmt"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/code/sandbox"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A session is one check. Its calls are made in a copy of the process, which gives their results. If the target's
// cache is being observed, they are made in a second copy too, which tells what they read.
type session struct {
	*Evaluator
	*control.Frame
	hasty bool

	native, observed *copied
	giveBack         func() // ends the reading of a copy's memory in place of the target's

	read  []target.Range
	roots []target.Object // that the calls were given
}

// How long a call may run: the most of leastTime, of factor times as long as any has needed, and of a second for each bytesASecond.
const (
	leastTime, hastyTime = 2 * time.Second, 100 * time.Millisecond
	factor               = 16
	bytesASecond         = 100 << 20
)

func (s *session) limit() time.Duration {
	patient := s.Limit
	if patient == 0 {
		patient = max(leastTime, factor*s.longest, time.Duration(s.native.host.Resident()/bytesASecond)*time.Second)
	}
	if s.hasty && s.longest != 0 {
		return min(patient, max(hastyTime, factor*s.longest))
	}
	return patient
}

// open makes the copies, unless that has been done.
func (s *session) open() (err error) {
	if s.native != nil {
		return nil
	}
	p := s.programOf(s.Target)
	if s.native, err = p.copyOf(s.Frame, sandbox.Native); err != nil {
		return err
	}
	observe := s.Target.Cache.Observe
	if observe == nil {
		return s.beginOutput()
	}
	if s.observed, err = p.copyOf(s.Frame, sandbox.Observed); err != nil {
		return err
	}
	s.observed.Read = func(addr uint64, size int) {
		observe(addr, size)
		s.noteRead(target.Range{Addr: addr, Size: uint64(size)})
	}
	return nil
}

// close ends the copies. Another call makes new ones.
func (s *session) close() (err error) {
	if s.giveBack != nil {
		s.giveBack()
	}
	for _, c := range []*copied{s.native, s.observed} {
		if c != nil {
			s.Spent += c.host.CPUTime()
			err = errors.Join(err, c.host.Close())
		}
	}
	s.native, s.observed, s.giveBack = nil, nil, nil
	return err
}

// beginOutput drops what the program has printed and not yet written, which is not the check's.
func (s *session) beginOutput() error {
	if s.hasty {
		return nil
	}
	return s.native.onStdout("__fpurge")
}

// keepOutput sets Output, given the check's outcome.
func (s *session) keepOutput(outcome error) {
	if !s.hasty && s.Target.Cache.Observe == nil {
		s.Output = ""
	}
	if outcome != nil && s.native != nil && !s.hasty && s.observed == nil && !errors.Is(outcome, target.ErrWoken) {
		_ = s.native.onStdout("fflush_unlocked") // the check may have left it in any state
		s.Output = string(s.native.output)
	}
}

// LookSym gives a library's function the address that the program's own pointers to it have.
func (s *session) LookSym(name string) (*target.Symbol, error) {
	symbol, err := s.Frame.LookSym(name)
	if err != nil || symbol == nil || symbol.Type.Kind != ctype.Func || symbol.Missing != nil {
		return symbol, err
	}
	known := *symbol
	m := s.Program.ModuleAt(symbol.Addr)
	if addr := canonical(s.Program, name); addr != 0 {
		known.Addr = addr
	} else if m != nil && isIndirect(m, name) {
		known.Addr, err = s.choose(symbol.Addr)
	}
	return &known, err
}

// choose returns the function that an IFUNC picks.
func (s *session) choose(resolver uint64) (uint64, error) {
	p := s.programOf(s.Target)
	if p.chosen[resolver] != 0 {
		return p.chosen[resolver], nil
	}
	if err := s.open(); err != nil {
		return 0, err
	}
	return s.native.choose(resolver)
}

// Literal implements cexpr.Invoker, as does Invoke.
func (s *session) Literal(data string) (uint64, error) { return s.place([]byte(data)) }

func (s *session) place(data []byte) (uint64, error) {
	if err := s.open(); err != nil {
		return 0, err
	}
	addr, err := s.native.Scratch(data)
	if err == nil && s.observed != nil {
		_, err = s.observed.Scratch(data)
	}
	s.native.lent = true
	return addr, err
}

func (s *session) Invoke(f *cexpr.Function, words []uint64) (uint64, error) {
	if s.native != nil && s.native.called && s.giveBack == nil && !s.native.lent { // what the last call wrote is not to be seen
		if err := s.close(); err != nil {
			return 0, err
		}
	}
	s.noteRoots(f, words)
	results, err := s.call(f, words)
	if result := f.Result.Strip(); result.IsScalar() && result.Rep.IsFloat() {
		return results[2], err
	}
	return results[0], err
}

// call makes one. If its result may point at what it has made, the target's memory is from then on the copy's.
func (s *session) call(f *cexpr.Function, words []uint64) (results [4]uint64, err error) {
	if err := s.open(); err != nil {
		return results, err
	}
	started := s.native.host.CPUTime()
	results, err = s.native.invoke(f, words, s.limit())
	took := s.native.host.CPUTime() - started
	if err == nil {
		s.longest = max(s.longest, took)
	}
	failure, broken := errors.AsType[*Failure](err)
	if s.observed != nil && (err == nil || broken) {
		const slowdown = 50
		if broken && failure.Endless {
			took = s.longest
		}
		if _, err := s.observed.invoke(f, words, slowdown*took+hastyTime); errors.Is(err, target.ErrWoken) {
			return results, err
		}
		err = errors.Join(err, s.observed.Drain())
	}
	if result := f.Result.Strip(); s.giveBack == nil && (result.Kind == ctype.Ptr || result.IsAggregate()) {
		s.giveBack = s.Target.Cache.Borrow(s.native.host)
	} else if s.giveBack != nil {
		s.Target.Cache.Drop()
	}
	return results, err
}

// callForScript is a control.Target's Elsewhere.
func (s *session) callForScript(addr uint64, result *ctype.Type, args []control.Argument) (*target.Object, error) {
	f := &cexpr.Function{Name: s.Program.Symbolize(addr), Result: result, Ref: addr}
	var types []*ctype.Type
	for _, arg := range args {
		f.Params, types = append(f.Params, ctype.Field{Type: arg.Type}), append(types, arg.Type)
	}
	layout, err := arch.AMD64.Layout(result, types)
	if err != nil {
		return nil, err
	}
	size, _ := result.Sizeof() // void has none
	words := make([]uint64, target.StackWords+(layout.StackSize+7)/8)
	if len(words) > target.MaxWords || layout.StackAlign > 16 {
		return nil, fmt.Errorf("the arguments of %s are too large, or too strictly aligned", f.Name)
	}
	if layout.Hidden.Size != 0 {
		if words[0], err = s.place(make([]byte, size)); err != nil {
			return nil, err
		}
	}
	for i, arg := range args {
		if err := s.putArgument(words, arg, layout.Args[i]); err != nil {
			return nil, err
		}
	}
	s.noteRoots(f, words)
	results, err := s.call(f, words)
	if err != nil || result.Strip().Kind == ctype.Void {
		return nil, err
	}
	value := &target.Bytes{Data: make([]byte, size+16)}
	if layout.Hidden.Size != 0 {
		return &target.Object{Type: result, Held: value}, s.native.host.Read(results[0], value.Data[:size])
	}
	for i, slot := range layout.Result {
		n, known := map[int]int{0: 0, 1: 1, 17: 2, 18: 3}[slot.Register]
		if !known || slot.Size > 8 {
			return nil, fmt.Errorf("a check cannot take a result of type %s", result)
		}
		ctype.PutUint(value.Data[8*i:][:8], results[n], false)
	}
	return &target.Object{Type: result, Held: value}, nil
}

func (s *session) putArgument(words []uint64, arg control.Argument, slots []arch.Slot) error {
	data := arg.Bytes
	word := make([]byte, 8)
	if bare := arg.Type.Strip(); arg.Pointee != nil {
		addr, err := s.place(arg.Pointee)
		if err != nil {
			return err
		}
		ctype.PutUint(word, addr, false)
		data = word
	} else if bare.IsScalar() && bare.Rep.IsInt() { // callers extend small integers
		ctype.PutUint(word, bare.Decode(data), false)
		data = word
	}
	for _, slot := range slots {
		first, count := cexpr.WordsOf(slot)
		for i := range count {
			part := data[:min(len(data), 8)]
			words[first+i], data = ctype.Uint(part, false), data[len(part):]
		}
	}
	return nil
}
