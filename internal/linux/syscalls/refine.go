package syscalls

import "github.com/cqct/cqct/internal/target"

// refinements add to the table what depends on a call's command, or on pointers in memory.
var refinements = map[string]func(*analysis){
	"readv":            (*analysis).readv,
	"preadv":           (*analysis).readv,
	"preadv2":          (*analysis).readv,
	"process_vm_readv": (*analysis).readv,
	"writev":           (*analysis).writev,
	"pwritev":          (*analysis).writev,
	"pwritev2":         (*analysis).writev,
	"vmsplice":         (*analysis).vmsplice,
	"recvfrom":         (*analysis).recvfrom,
	"recvmsg":          (*analysis).recvmsg,
	"recvmmsg":         (*analysis).recvmmsg,
	"sendmsg":          (*analysis).sendmsg,
	"sendmmsg":         (*analysis).sendmmsg,
	"getsockopt":       (*analysis).getsockopt,
	"setsockopt":       (*analysis).setsockopt,

	"futex":         (*analysis).futex,
	"futex_wake":    func(c *analysis) { c.futex2(c.args[3]) },
	"futex_wait":    func(c *analysis) { c.futex2(c.args[3]) },
	"futex_waitv":   func(c *analysis) { c.futexVector(uint64(uint32(c.args[1]))) },
	"futex_requeue": func(c *analysis) { c.futexVector(2) },

	"ioctl":      (*analysis).ioctl,
	"fcntl":      (*analysis).fcntl,
	"prctl":      (*analysis).prctl,
	"arch_prctl": (*analysis).archPrctl,
	"keyctl":     (*analysis).keyctl,
	"seccomp":    (*analysis).seccomp,
	"syslog":     (*analysis).syslog,
	"sysfs":      (*analysis).sysfs,
	"shmctl":     (*analysis).shmctl,
	"msgctl":     (*analysis).msgctl,
	"semctl":     (*analysis).semctl,
	"msgsnd":     func(c *analysis) { c.send(Range{c.args[1], c.messageSize()}) },
	"msgrcv":     func(c *analysis) { c.out(1, c.messageSize()) },

	"open":              func(c *analysis) { c.open(1) },
	"openat":            func(c *analysis) { c.open(2) },
	"open_by_handle_at": func(c *analysis) { c.openFlags(c.args[2]) },
	"openat2":           func(c *analysis) { c.openFlags(u64(c.read(c.args[2], 8), 0)) },
	"name_to_handle_at": (*analysis).nameToHandle,
	"getxattrat":        (*analysis).getxattrat,
	"select":            (*analysis).selectSets,
	"pselect6":          (*analysis).selectSets,
	"clone":             (*analysis).clone,
	"clone3":            (*analysis).clone3,
	"mremap":            (*analysis).mremap,
	"mincore":           (*analysis).mincore,
	"get_mempolicy":     (*analysis).getMempolicy,
	"capget":            (*analysis).capget,
	"personality":       (*analysis).personality,
}

// open handles a call whose argument at flags is followed by a mode, which only a new file needs.
func (c *analysis) open(flags int) {
	const creat, tmpfile = 0x40, 0x400000
	c.openFlags(c.args[flags])
	if c.args[flags]&(creat|tmpfile) == 0 {
		c.Args = flags + 1
	}
}

// openFlags knows that an open waits only for the other end of a FIFO, for a device or for a lease.
func (c *analysis) openFlags(flags uint64) {
	const trunc, nonblock, directory, path = 0x200, 0x800, 0x10000, 0x200000
	c.Blocks = flags&(nonblock|directory|path) == 0
	c.Truncates = flags&trunc != 0
}

func (c *analysis) nameToHandle() {
	const header, maxHandle, uniqueMountID = 8, 128, 1
	c.out(2, header+min(c.length(c.args[2]), maxHandle))
	if c.args[4]&uniqueMountID != 0 {
		c.out(3, 8)
	} else {
		c.out(3, 4)
	}
}

// getxattrat takes a struct xattr_args, which may grow: the address of the value, its size, and flags.
func (c *analysis) getxattrat() {
	const least = 16
	if c.args[5] < least || c.args[5] > target.PageSize {
		return
	}
	parent, fields := c.addParent(c.arg(4, c.args[5]).input())
	c.add(childBuffer(parent, fields, 0, u32(fields, 8)).counted(1))
}

// selectSets lists the three sets of descriptors. The kernel cuts their size down to that of the process's table, and
// programs that pass their limit of descriptors rely on it: past FD_SETSIZE the size is only a bound.
func (c *analysis) selectSets() {
	const setSize = 1024
	n := uint64(max(c.int(0), 0))
	for i := 1; i <= 3; i++ {
		b := c.arg(i, (n+63)/64*8)
		b.Fixed = n > setSize
		c.add(b)
	}
}

const (
	clonePidfd        = 0x1000
	cloneVfork        = 0x4000
	cloneParentSetTID = 0x100000
)

func (c *analysis) clone() {
	flags := c.args[0]
	c.Blocks = flags&cloneVfork != 0
	if flags&(clonePidfd|cloneParentSetTID) != 0 {
		c.add(c.arg(2, 4).fixed())
	}
}

func (c *analysis) clone3() {
	const least, pidfd, parentTID = 64, 8, 24 // in struct clone_args
	if c.args[1] < least || c.args[1] > target.PageSize {
		return
	}
	parent, fields := c.addParent(c.arg(0, c.args[1]).input().fixed())
	flags := u64(fields, 0)
	c.Blocks = flags&cloneVfork != 0
	if flags&clonePidfd != 0 {
		c.add(childBuffer(parent, fields, pidfd, 4).fixed())
	}
	if flags&cloneParentSetTID != 0 {
		c.add(childBuffer(parent, fields, parentTID, 4).fixed())
	}
}

func (c *analysis) mremap() {
	const fixed, dontUnmap = 2, 4
	if c.args[3]&(fixed|dontUnmap) != 0 {
		c.Args = 5
	}
}

func (c *analysis) mincore() { c.out(2, (c.args[1]+target.PageSize-1)/target.PageSize) }

// getMempolicy fills whole words with one bit fewer than it is told.
func (c *analysis) getMempolicy() { c.out(1, (c.args[2]+62)/64*8) }

func (c *analysis) capget() {
	const version1, setSize = 0x19980330, 12
	if c.length(c.args[0]) == version1 {
		c.out(1, setSize)
	} else {
		c.out(1, 2*setSize)
	}
}

// personality can make later mappings executable, which their arguments do not show.
func (c *analysis) personality() {
	const query, readImpliesExec = -1, 0x400000
	c.Known = c.int(0) == query || c.args[0]&readImpliesExec == 0
}
