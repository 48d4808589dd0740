package syscalls

import "github.com/cqct/cqct/internal/target"

// Filled returns what a call of x86-64 that has ended is sure to have written, even where that left the bytes as they were.
// Effects.Written is all that it may have. The memory is as the call has left it. It reports false if the call is not known.
func Filled(number int, args [6]uint64, result int64, after target.Memory) (_ []Range, known bool) {
	e := EffectsOf(number, args, after)
	if !e.Known || result < 0 {
		return nil, e.Known
	}
	c := &analysis{args: args, mem: after}
	switch Name(number) {
	case "nanosleep", "clock_nanosleep":
		return nil, true
	case "wait4":
		if result == 0 {
			return nil, true
		}
	case "poll", "ppoll":
		return append(answers(args[0], uint64(uint32(args[1]))), e.filledAt(2)...), true
	case "recvmsg":
		return c.filledMessage(args[1], result), true
	case "recvmmsg":
		return append(c.filledMessages(result, true), e.filledAt(4)...), true
	case "sendmmsg":
		return c.filledMessages(result, false), true
	}
	return e.Written(result), true
}

// filledAt returns any buffer at which an argument points.
func (e *Effects) filledAt(arg int) []Range {
	for _, b := range e.Buffers {
		if b.Arg == arg {
			return []Range{b.Range}
		}
	}
	return nil
}

// answers returns the field revents of each pollfd in an array.
func answers(array, count uint64) (all []Range) {
	const pollfdSize, revents = 8, 6
	for i := range count {
		all = append(all, Range{array + i*pollfdSize + revents, 2})
	}
	return all
}

// filledMessage returns what the receipt of so many bytes has written to a msghdr, and by way of it.
func (c *analysis) filledMessage(header uint64, received int64) []Range {
	const flagsEnd = 52
	one := &analysis{mem: c.mem}
	parent, fields := one.addParent(argBuffer(none, header, msghdrSize).input())
	one.receive(parent, fields, 0, 1)
	all := append(one.Written(received), Range{header + msgControlLen, flagsEnd - msgControlLen})
	if u64(fields, msgName) != 0 {
		all = append(all, Range{header + msgNameLen, 4})
	}
	return all
}

// filledMessages does the same for the first so many mmsghdr in the second argument, each of which is told its length.
func (c *analysis) filledMessages(count int64, receives bool) (all []Range) {
	for i := range uint64(count) {
		header := c.args[1] + i*mmsghdrSize
		all = append(all, Range{header + msghdrSize, 4})
		if receives {
			all = append(all, c.filledMessage(header, int64(c.length(header+msghdrSize)))...)
		}
	}
	return all
}
