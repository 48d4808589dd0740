package syscalls

// A command is one of the things that ioctl, fcntl or prctl can be asked to do.
type command struct {
	args   int    // how many arguments it takes after the command itself
	writes uint64 // bytes, at the first of them
	blocks bool
}

var (
	takesNothing = command{}
	takesOne     = command{args: 1}
	takesAll     = command{args: 4} // prctl refuses these unless the arguments that they do not need are 0
	waits        = command{args: 1, blocks: true}
)

func writes(size uint64) command { return command{args: 1, writes: size} }

// command applies a table of commands to the argument at a place.
func (c *analysis) command(table map[uint32]command, place int) {
	cmd, ok := table[uint32(c.args[place])]
	if !ok {
		c.unknown()
		return
	}
	c.Args = place + 1 + cmd.args
	c.Blocks = cmd.blocks
	c.out(place+1, cmd.writes)
}

var fcntls = map[uint32]command{
	0:    takesOne,     // F_DUPFD
	1:    takesNothing, // F_GETFD
	2:    takesOne,     // F_SETFD
	3:    takesNothing, // F_GETFL
	4:    takesOne,     // F_SETFL
	5:    writes(32),   // F_GETLK
	6:    takesOne,     // F_SETLK
	7:    waits,        // F_SETLKW
	8:    takesOne,     // F_SETOWN
	9:    takesNothing, // F_GETOWN
	10:   takesOne,     // F_SETSIG
	11:   takesNothing, // F_GETSIG
	15:   takesOne,     // F_SETOWN_EX
	16:   writes(8),    // F_GETOWN_EX
	17:   writes(8),    // F_GETOWNER_UIDS
	36:   writes(32),   // F_OFD_GETLK
	37:   takesOne,     // F_OFD_SETLK
	38:   waits,        // F_OFD_SETLKW
	1024: takesOne,     // F_SETLEASE
	1025: takesNothing, // F_GETLEASE
	1026: takesOne,     // F_NOTIFY
	1027: takesOne,     // F_DUPFD_QUERY
	1028: takesNothing, // F_CREATED_QUERY
	1030: takesOne,     // F_DUPFD_CLOEXEC
	1031: takesOne,     // F_SETPIPE_SZ
	1032: takesNothing, // F_GETPIPE_SZ
	1033: takesOne,     // F_ADD_SEALS
	1034: takesNothing, // F_GET_SEALS
	1035: writes(8),    // F_GET_RW_HINT
	1036: takesOne,     // F_SET_RW_HINT
	1037: writes(8),    // F_GET_FILE_RW_HINT
	1038: takesOne,     // F_SET_FILE_RW_HINT
}

func (c *analysis) fcntl() { c.command(fcntls, 1) }

// prctls leaves out what changes how the process's own code runs or its memory is laid out: PR_SET_MM, PR_SET_MDWE,
// PR_SET_SYSCALL_USER_DISPATCH and shadow stacks.
var prctls = map[uint32]command{
	1:          takesOne,     // PR_SET_PDEATHSIG
	2:          writes(4),    // PR_GET_PDEATHSIG
	3:          takesNothing, // PR_GET_DUMPABLE
	4:          takesOne,     // PR_SET_DUMPABLE
	7:          takesNothing, // PR_GET_KEEPCAPS
	8:          takesOne,     // PR_SET_KEEPCAPS
	13:         takesNothing, // PR_GET_TIMING
	14:         takesOne,     // PR_SET_TIMING
	15:         takesOne,     // PR_SET_NAME
	16:         writes(16),   // PR_GET_NAME
	21:         takesNothing, // PR_GET_SECCOMP
	22:         {args: 2},    // PR_SET_SECCOMP
	23:         takesOne,     // PR_CAPBSET_READ
	24:         takesOne,     // PR_CAPBSET_DROP
	25:         writes(4),    // PR_GET_TSC
	26:         takesOne,     // PR_SET_TSC
	27:         takesNothing, // PR_GET_SECUREBITS
	28:         takesOne,     // PR_SET_SECUREBITS
	29:         takesOne,     // PR_SET_TIMERSLACK
	30:         takesNothing, // PR_GET_TIMERSLACK
	31:         takesNothing, // PR_TASK_PERF_EVENTS_DISABLE
	32:         takesNothing, // PR_TASK_PERF_EVENTS_ENABLE
	33:         takesAll,     // PR_MCE_KILL
	34:         takesAll,     // PR_MCE_KILL_GET
	36:         takesOne,     // PR_SET_CHILD_SUBREAPER
	37:         writes(4),    // PR_GET_CHILD_SUBREAPER
	38:         takesAll,     // PR_SET_NO_NEW_PRIVS
	39:         takesAll,     // PR_GET_NO_NEW_PRIVS
	40:         writes(8),    // PR_GET_TID_ADDRESS
	41:         takesAll,     // PR_SET_THP_DISABLE
	42:         takesAll,     // PR_GET_THP_DISABLE
	47:         takesAll,     // PR_CAP_AMBIENT
	52:         takesAll,     // PR_GET_SPECULATION_CTRL
	53:         takesAll,     // PR_SET_SPECULATION_CTRL
	57:         takesAll,     // PR_SET_IO_FLUSHER
	58:         takesAll,     // PR_GET_IO_FLUSHER
	66:         takesAll,     // PR_GET_MDWE
	67:         takesAll,     // PR_SET_MEMORY_MERGE
	68:         takesAll,     // PR_GET_MEMORY_MERGE
	78:         takesAll,     // PR_FUTEX_HASH
	0x53564d41: takesAll,     // PR_SET_VMA
	0x59616d61: takesOne,     // PR_SET_PTRACER
}

func (c *analysis) prctl() {
	const schedCore, getCookie, getAuxv = 62, 0, 0x41555856
	switch c.int(0) {
	case schedCore:
		if c.int(1) == getCookie {
			c.out(4, 8)
		}
	case getAuxv:
		c.out(1, c.args[2])
	default:
		c.command(prctls, 0)
	}
}

// archPrctls leaves out what maps memory, or changes the processor's state or the meaning of addresses.
var archPrctls = map[uint32]command{
	0x1001: takesOne,     // ARCH_SET_GS
	0x1002: takesOne,     // ARCH_SET_FS
	0x1003: writes(8),    // ARCH_GET_FS
	0x1004: writes(8),    // ARCH_GET_GS
	0x1011: takesNothing, // ARCH_GET_CPUID
	0x1012: takesOne,     // ARCH_SET_CPUID
	0x1021: writes(8),    // ARCH_GET_XCOMP_SUPP
	0x1022: writes(8),    // ARCH_GET_XCOMP_PERM
	0x1024: writes(8),    // ARCH_GET_XCOMP_GUEST_PERM
	0x3001: writes(24),   // ARCH_CET_STATUS, which glibc tries at start-up although Linux never took it in
	0x4001: writes(8),    // ARCH_GET_UNTAG_MASK
	0x4003: writes(8),    // ARCH_GET_MAX_TAG_BITS
	0x5005: writes(8),    // ARCH_SHSTK_STATUS
}

func (c *analysis) archPrctl() {
	c.command(archPrctls, 0)
	c.Blocks = false
}

// keyctl gives back the size that a value needs, which may be more than it wrote.
func (c *analysis) keyctl() {
	const (
		describe, read, getSecurity, computeDH              = 6, 11, 17, 23
		query, encrypt, decrypt, sign, capabilities, newest = 24, 25, 26, 27, 31, 32
	)
	switch op := c.int(0); op {
	case describe, read, getSecurity, computeDH:
		c.out(2, c.args[3])
	case query:
		c.out(4, 56)
	case encrypt, decrypt, sign:
		const outLen = 8 // in struct keyctl_pkey_params
		c.out(4, c.length(c.args[1]+outLen))
	case capabilities:
		c.out(1, c.args[2])
	default:
		c.Known = op >= 0 && op <= newest
	}
}

func (c *analysis) seccomp() {
	const strict, filter, actionAvailable, notificationSizes = 0, 1, 2, 3
	switch c.int(0) {
	case strict, filter, actionAvailable:
	case notificationSizes:
		c.out(2, 6)
	default:
		c.Known = false
	}
}

func (c *analysis) syslog() {
	const read, readAll, readAndClear = 2, 3, 4
	switch action := c.int(0); action {
	case read, readAll, readAndClear:
		c.Blocks = action == read
		c.add(c.arg(1, uint64(max(c.int(2), 0))).counted(1))
	}
}

// sysfs can write the name of a file system, with no bound on its length.
func (c *analysis) sysfs() {
	const nameByIndex = 2
	c.Known = c.int(0) != nameByIndex
}
