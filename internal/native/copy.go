package native

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/cexpr"
	"github.com/cqct/cqct/internal/code/sandbox"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// copied is a copy of a process, in which one thread makes calls and no other runs.
type copied struct {
	*workshop
	frame *control.Frame
	task  target.Task

	called bool // it has made a call of the check's
	lent   bool // it has data for the next

	output    []byte
	complaint string // the first that was written to stderr
	intruded  bool   // it has taken a lock of the C library's from another thread
	yields    int
	unwinds   map[*image]bool
}

// The DWARF numbers of the registers that have a function's arguments.
const rax, rdx, rsi, rdi, r10 = 0, 1, 4, 5, 10

// copyOf returns one for the thread of a frame.
func (p *program) copyOf(f *control.Frame, mode sandbox.Mode) (_ *copied, err error) {
	t := f.Target
	original, ok := t.Process.(target.Original)
	thread, isTask := f.Thread.(target.Task)
	if !ok || !isTask || t.Program.Arch != arch.AMD64 {
		return nil, errors.New("a check can call functions only in an x86-64 process of this machine; elsewhere write it in Cinquecento")
	}
	context, err := thread.Context()
	if err != nil {
		return nil, err
	}
	replica, err := original.Fork()
	if err != nil {
		return nil, fmt.Errorf("the check needs a copy of the process to run in: %w", err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, replica.Close())
		}
	}()
	c := &copied{frame: f, unwinds: map[*image]bool{}}
	if c.task, err = replica.AddTask(thread.ID(), context); err != nil {
		return nil, err
	}
	if err := replica.Mount(c.task); err != nil {
		return nil, err
	}
	if c.workshop, err = p.newWorkshop(t, replica.(target.Shelter), mode); err != nil {
		return nil, err
	}
	return c, nil
}

// invoke makes a call of the check's.
func (c *copied) invoke(f *cexpr.Function, words []uint64, limit time.Duration) (results [4]uint64, err error) {
	call, m, err := c.callOf(f, &resolver{t: c.frame.Target, place: c.frame.Place, choose: c.choose})
	if err != nil {
		return results, err
	}
	if m != nil && m.ehFrame != 0 && !c.unwinds[m] && c.Read == nil {
		c.unwinds[m] = true
		if err := c.callLibrary("__register_frame", m.ehFrame); err != nil {
			return results, err
		}
	}
	c.called, c.lent = true, false
	return c.run(call, words, limit)
}

// choose returns the function that an IFUNC picks.
func (c *copied) choose(resolver uint64) (uint64, error) {
	results, err := c.run(sandbox.Call{Function: resolver}, nil, leastTime)
	c.chosen[resolver] = results[0]
	return results[0], err
}

// callLibrary calls a function of the C library's for our own ends, if there is one.
func (c *copied) callLibrary(name string, argument uint64) error {
	addr := c.function(c.frame.Target, name)
	if addr == 0 || argument == 0 {
		return nil
	}
	if _, err := c.run(sandbox.Call{Function: addr}, []uint64{argument}, leastTime); errors.Is(err, target.ErrWoken) {
		return err
	}
	return nil // if the program has damaged what it uses, the check may still do without
}

func (c *copied) onStdout(function string) error {
	return c.callLibrary(function, readPointer(c.frame.Target, c.host, "stdout"))
}

// run makes a call, and sees to its system calls.
func (c *copied) run(call sandbox.Call, words []uint64, limit time.Duration) (results [4]uint64, err error) {
	const slice = 25 * time.Millisecond
	if err := c.Start(c.task, call, words); err != nil {
		return results, err
	}
	for started := c.host.CPUTime(); ; {
		o, err := c.Run(c.task, slice)
		if err != nil || o.Returned {
			return o.Results, err
		}
		regs, err := c.task.Regs()
		switch {
		case err != nil:
		case o.Kind == target.Called:
			err = c.serve(o.Number, regs)
		case o.Kind != target.Paused:
			err = c.explain(o, regs)
		}
		if err == nil && c.host.CPUTime()-started > limit {
			err = c.endless()
		}
		if err != nil {
			return results, err
		}
	}
}

func failure(format string, args ...any) error {
	return &Failure{Message: fmt.Sprintf(format, args...)}
}

func (c *copied) text(addr uint64) string {
	const enough = 1024
	text, _ := target.CString(c.host, addr, enough) // a wild pointer gives none
	return string(text)
}

// explain says why a call has come to an end without returning.
func (c *copied) explain(o sandbox.Outcome, regs *arch.Regs) error {
	v, where := regs.Values, c.where(regs.Values[arch.AMD64.PC])
	switch {
	case o.Stop == failed:
		return failure("%s", c.text(v[rdi]))
	case o.Stop == failing:
		return failure("the check failed")
	case o.Stop == assertion:
		return failure("%s:%d: assert(%s) failed", filepath.Base(c.text(v[rsi])), uint32(v[rdx]), c.text(v[rdi]))
	case o.Stop == exit:
		return exited(v[rdi])
	case c.intruded:
		return errors.New("the check needs a lock of the C library's, which another thread holds in the middle of an update; it should not allocate or print")
	case o.Stop == abort:
		return c.aborted()
	case o.Overflowed:
		return failure("the check overflowed its stack%s; the structure may have a cycle", where)
	case o.Signal == segv && o.Addr == 0 && o.Kind == target.Faulted:
		return failure("the check used a null or wild pointer%s", where)
	case o.Signal == segv:
		return failure("the check cannot use the memory at %#x%s", o.Addr, where)
	}
	return failure("the check died of %s%s", arch.SignalName(o.Signal), where)
}

const segv = 11

func exited(status uint64) error {
	return fmt.Errorf("the check called exit(%d); to pass a hit it must return, and to fail one it can call abort or cqct_fail", int32(status))
}

// aborted quotes what the check has said on stderr: a line about an assertion, or else the first two, as an exception has.
func (c *copied) aborted() error {
	const enough = 300
	lines := strings.Split(strings.TrimSpace(c.complaint), "\n")
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "ssertion") }); i >= 0 {
		lines = lines[i : i+1]
	}
	said := []rune(strings.Join(strings.Fields(strings.Join(lines[:min(len(lines), 2)], " ")), " "))
	if len(said) == 0 {
		return failure("the check aborted")
	}
	return failure("the check aborted: %s", string(said[:min(len(said), enough)]))
}

// placeAt returns that of an address, and whether it is in an invariant.
func (c *copied) placeAt(pc uint64) (_ *debuginfo.Place, own bool) {
	for m := range c.loaded {
		if pc >= m.bias && pc < m.end && m.file.IsCode(pc-m.bias) {
			return m.program.PlaceAt(pc - m.bias), true
		}
	}
	return c.frame.Program.PlaceAt(pc), false
}

// caller returns the innermost call that an invariant seems to be making, or else pc.
func (c *copied) caller(pc uint64) uint64 {
	const depth = 2048 // words
	regs, err := c.task.Regs()
	if _, own := c.placeAt(pc); own || err != nil {
		return pc
	}
	stack := make([]byte, 8*depth)
	if c.host.Read(regs.Values[arch.AMD64.SP], stack) != nil {
		return pc
	}
	for word := range slices.Chunk(stack, 8) {
		if addr := binary.LittleEndian.Uint64(word) - 1; c.Images().Overlaps(addr, 1) {
			if _, own := c.placeAt(addr); own {
				return addr
			}
		}
	}
	return pc
}

// where names the line of an address, after a space, or is empty. For a library it names the invariant's call.
func (c *copied) where(pc uint64) string {
	if m := c.frame.Program.ModuleAt(pc); m != c.frame.Module && m != c.frame.Program.Modules()[0] {
		pc = c.caller(pc)
	}
	place, _ := c.placeAt(pc)
	if file, line := place.Line(); line != 0 {
		return fmt.Sprintf(" (at %s:%d in %s)", filepath.Base(file), line, place.Name())
	}
	if place.Name() != "" {
		return " (in " + place.Name() + ")"
	}
	return ""
}

// endless returns the error of a call that has run for too long. One that spins may only be waiting.
func (c *copied) endless() error {
	const near = 24
	regs, err := c.task.Regs()
	if err != nil {
		return err
	}
	pc := regs.Values[arch.AMD64.PC]
	code := make([]byte, 2*near)
	if c.host.Read(pc-near, code) == nil && strings.Contains(string(code), "\xf3\x90") { // pause
		return c.waits(pc)
	}
	return &Failure{Message: "the check did not end", Endless: true}
}

func (c *copied) waits(pc uint64) error {
	return fmt.Errorf("the check waits for a lock that the program holds%s; no thread runs during a check, so it needs no locks", c.where(pc))
}
