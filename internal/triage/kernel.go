package triage

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/backend/kernel"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// oopses is how the kernel's log names each cause. The first pattern that a line matches counts; its group is the address.
var oopses = [][2]string{
	{`^BUG: kernel NULL pointer dereference, address: (\w+)`, NullDereference},
	{`^BUG: (?:\w+ )?stack guard page was hit at (\w+)`, StackOverflow},
	{`^BUG: unable to handle page fault for address: (\w+)`, WildPointer},
	{`^(?:Oops: )?general protection fault(?:, .* address 0x(\w+))?`, WildPointer},
	{`^kernel BUG at `, Assertion},
	{`^(?:Oops: )?divide error: `, DivideByZero},
	{`^(?:Oops: )?invalid opcode: `, IllegalInstruction},
}

const panicPrefix = "Kernel panic - not syncing: "

// readLog finds the panic in a log, and the oops that led to it.
func (c *Case) readLog(log []kernel.Message) (panicked, oops string) {
	at := slices.IndexFunc(log, func(m kernel.Message) bool { return strings.HasPrefix(m.Text, panicPrefix) })
	if at >= 0 {
		panicked, log, c.Cause = log[at].Text, log[:at], Abort
	}
	// An oops that the kernel lived through is not the cause of a later panic, or of a dump that was taken by hand.
	const second = 1e9
	for _, pattern := range oopses {
		re := regexp.MustCompile(pattern[0])
		for i, m := range slices.Backward(log) {
			if m.Nanoseconds+5*second < log[len(log)-1].Nanoseconds || at >= 0 && !strings.Contains(panicked, "Fatal exception") && !strings.Contains(panicked, "kill") &&
				!strings.Contains(panicked, "stack") {
				break
			}
			match := re.FindStringSubmatch(m.Text)
			if match == nil {
				continue
			}
			if addr, err := strconv.ParseUint(match[len(match)-1], 16, 64); err == nil {
				c.Address, c.Pointer = hex(addr), &addr
			}
			var details string
			for _, m := range log[i:min(i+3, len(log))] {
				details += m.Text
			}
			if c.Cause = pattern[1]; strings.Contains(details, "instruction fetch") {
				c.Cause = BadJump
			} else if strings.Contains(details, "write access") && strings.Contains(details, "permissions violation") {
				c.Cause = WriteToReadOnly
			}
			return panicked, m.Text
		}
	}
	return panicked, ""
}

// examineKernel gives the panic's message, its task and that task's stack.
func (c *Case) examineKernel(k *kernel.Kernel) (*Case, error) {
	log, logErr := k.Log()
	threads, err := c.Target.Threads()
	if logErr != nil && err != nil {
		return nil, fmt.Errorf("%w; %w", logErr, err)
	} else if lost := cmp.Or(logErr, err); lost != nil {
		c.Note("dump", true, "part of the dump cannot be read", lost.Error())
	}
	panicked, oops := c.readLog(log)
	c.Summary = cmp.Or(strings.Trim(oops+"; "+panicked, "; "), "the log of Linux "+k.Info["OSRELEASE"]+" shows no panic")
	for _, line := range []string{oops, panicked} {
		if line != "" {
			c.Note("message", true, line, "it is in the log of Linux "+k.Info["OSRELEASE"])
		}
	}
	c.Threads = []Thread{}
	if task, ok := k.Current().(*kernel.Task); ok {
		threads = slices.Insert(slices.DeleteFunc(slices.Clone(threads), func(t target.Thread) bool { return t == task }), 0, target.Thread(task))
		if c.Cause != None {
			c.Summary += fmt.Sprintf(", in task %d (%s) on processor %d", task.ID(), task.Name, task.CPU)
			c.focusKernel(c.Atlas.Stack(task), oops != "")
		}
	}
	for _, thread := range threads {
		t := describe(thread.ID(), c.Atlas.Stack(thread), c.Atlas.Trouble(thread))
		t.Name = thread.(*kernel.Task).Name
		c.Threads = append(c.Threads, t)
	}
	return c.located(), nil
}

// focusKernel turns to the frame that faulted, or else to the one that called panic.
func (c *Case) focusKernel(frames []*control.Frame, faulted bool) {
	at := 1 + slices.IndexFunc(frames, func(f *control.Frame) bool { return f.Name() == "panic" })
	if i := slices.IndexFunc(frames, func(f *control.Frame) bool { return strings.HasPrefix(f.Name(), "asm_exc_") }); faulted && i >= 0 {
		at = i + 1
	}
	if c.Frames = frames[at:]; len(c.Frames) > 0 {
		if c.Own = c.Frames[0]; faulted && c.Own.Interrupted() {
			c.disassemble(c.Own)
		}
	}
}
