package syscalls

// Commands of shmctl, msgctl and semctl.
const (
	ipcRemove = 0
	ipcSet    = 1
	ipcStat   = 2
	ipcInfo   = 3
)

// messageSize is that of the struct msgbuf of msgsnd and msgrcv: a type, and the text.
func (c *analysis) messageSize() uint64 { return 8 + min(c.args[2], maxTransfer) }

func (c *analysis) shmctl() {
	const lock, unlock, stat, info, statAny = 11, 12, 13, 14, 15
	switch c.int(1) {
	case ipcRemove, ipcSet, lock, unlock:
	case ipcStat, stat, statAny:
		c.out(2, 112)
	case ipcInfo:
		c.out(2, 72)
	case info:
		c.out(2, 48)
	default:
		c.Known = false
	}
}

func (c *analysis) msgctl() {
	const stat, info, statAny = 11, 12, 13
	switch c.int(1) {
	case ipcRemove, ipcSet:
	case ipcStat, stat, statAny:
		c.out(2, 120)
	case ipcInfo, info:
		c.out(2, 32)
	default:
		c.Known = false
	}
}

// semctl does not know GETALL, which writes as many values as the set has: only the kernel knows how many.
func (c *analysis) semctl() {
	const getPID, getValue, getWaiting, getZeroWaiting, setValue, setAll, stat, info, statAny = 11, 12, 14, 15, 16, 17, 18, 19, 20
	switch c.int(2) {
	case ipcRemove, getPID, getValue, getWaiting, getZeroWaiting:
		c.Args = 3
	case ipcSet, setValue, setAll:
	case ipcStat, stat, statAny:
		c.out(3, 104)
	case ipcInfo, info:
		c.out(3, 40)
	default:
		c.Known = false
	}
}
