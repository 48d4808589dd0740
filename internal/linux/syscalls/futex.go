package syscalls

// A futexOp is what an operation of futex(2) does.
type futexOp struct {
	args   int
	blocks bool // until the timeout in the fourth argument
	writes int  // the argument that points at a word which the kernel changes, or none
}

var futexOps = map[int]futexOp{
	0:  {4, true, none},  // WAIT
	1:  {3, false, none}, // WAKE
	3:  {5, false, none}, // REQUEUE
	4:  {6, false, none}, // CMP_REQUEUE
	5:  {6, false, 4},    // WAKE_OP
	6:  {4, true, 0},     // LOCK_PI
	7:  {2, false, 0},    // UNLOCK_PI
	8:  {2, false, 0},    // TRYLOCK_PI
	9:  {6, true, none},  // WAIT_BITSET
	10: {6, false, none}, // WAKE_BITSET
	11: {5, true, 4},     // WAIT_REQUEUE_PI
	12: {6, false, 4},    // CMP_REQUEUE_PI
	13: {4, true, 0},     // LOCK_PI2
}

func (c *analysis) futex() {
	const private, realtime = 128, 256
	op, ok := futexOps[c.int(1)&^(private|realtime)]
	if !ok {
		c.Args = 6
		c.unknown()
		return
	}
	c.Args = op.args
	c.Blocks = op.blocks && !c.isZeroTime(c.args[3])
	if op.writes != none {
		c.add(c.arg(op.writes, 4).fixed())
	}
}

// futex2 checks the flags of one futex of the newer calls. With FUTEX2_NUMA the kernel stores a node beside the word.
func (c *analysis) futex2(flags uint64) {
	const size, private = 3, 128
	if uint32(flags)&^(size|private) != 0 {
		c.Known = false
	}
}

// futexVector checks an array of struct futex_waitv in the first argument.
func (c *analysis) futexVector(count uint64) {
	const most, size, flags = 128, 24, 16
	if count > most {
		return
	}
	waiters := c.read(c.args[0], count*size)
	for i := range count {
		c.futex2(u32(waiters, i*size+flags))
	}
}
