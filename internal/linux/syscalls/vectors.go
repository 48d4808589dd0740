package syscalls

// The layouts of struct iovec, struct msghdr and struct mmsghdr.
const (
	iovecSize = 16
	maxIovecs = 1024 // UIO_MAXIOV: the kernel refuses more

	msgName       = 0
	msgNameLen    = 8
	msgIov        = 16
	msgIovLen     = 24
	msgControl    = 32
	msgControlLen = 40
	msghdrSize    = 56
	mmsghdrSize   = 64
)

// scatter lists an array of iovecs and the memory that it points at.
func (c *analysis) scatter(array Buffer, unit uint64) {
	parent, fields := c.addParent(array.input())
	for offset := uint64(0); offset < array.Size; offset += iovecSize {
		c.add(childBuffer(parent, fields, offset, u64(fields, offset+8)).counted(unit))
	}
}

// gather notes the first bytes that an array of iovecs sends. One that cannot be read sends nothing.
func (c *analysis) gather(addr, size uint64) {
	var iovec [iovecSize]byte
	for offset := uint64(0); offset < size && c.Sends.Size == 0; offset += iovecSize {
		if c.mem.Read(addr+offset, iovec[:]) != nil {
			return
		}
		c.send(Range{u64(iovec[:], 0), u64(iovec[:], 8)})
	}
}

// iovecsSize returns how many bytes the kernel reads of an array of iovecs.
func iovecsSize(count uint64) uint64 {
	if count > maxIovecs {
		return 0
	}
	return count * iovecSize
}

// vectorArg is the array of iovecs in the second and third arguments.
func (c *analysis) vectorArg() Buffer { return c.arg(1, iovecsSize(uint64(uint32(c.args[2])))) }

func (c *analysis) readv()  { c.scatter(c.vectorArg(), 1) }
func (c *analysis) writev() { c.gather(c.args[1], c.vectorArg().Size) }

// vmsplice reads from a pipe or lends pages to it, by which end its descriptor is.
func (c *analysis) vmsplice() {
	c.readv()
	for i := range c.Buffers {
		c.Buffers[i].Fixed = true
	}
}

// receiveUnit returns the Unit of received data. With MSG_TRUNC, TCP counts bytes that it throws away; with
// MSG_ERRQUEUE, some protocols do not count what they write.
func receiveUnit(flags uint64) uint64 {
	const trunc, errorQueue = 0x20, 0x2000
	if flags&(trunc|errorQueue) != 0 {
		return 0
	}
	return 1
}

// recvfrom looks at the room for the address only after it has written the data, and fails if that is negative.
func (c *analysis) recvfrom() {
	if len(c.Buffers) == 0 || c.Buffers[0].Arg != 1 {
		return
	}
	c.Buffers[0].Unit = receiveUnit(c.args[3])
	if c.args[4] != 0 && c.args[5] != 0 && int32(u32(c.read(c.args[5], 4), 0)) < 0 {
		c.Buffers[0].Unit = 0
	}
}

// receive lists what the msghdr at an offset in its parent points at.
func (c *analysis) receive(parent int, fields []byte, offset, unit uint64) {
	c.add(childBuffer(parent, fields, offset+msgName, min(socklen(fields, offset+msgNameLen), maxSockaddr)))
	c.scatter(childBuffer(parent, fields, offset+msgIov, iovecsSize(u64(fields, offset+msgIovLen))), unit)
	c.add(childBuffer(parent, fields, offset+msgControl, u64(fields, offset+msgControlLen)))
}

func (c *analysis) recvmsg() {
	parent, fields := c.addParent(c.arg(1, msghdrSize))
	c.receive(parent, fields, 0, receiveUnit(c.args[2]))
}

// recvmmsg counts messages, so its result does not say how full each buffer is.
func (c *analysis) recvmmsg() {
	count := uint64(uint32(c.args[2]))
	if count > maxIovecs { // the kernel sets no limit, and reads only as many headers as it has messages
		c.Known = false
		return
	}
	parent, fields := c.addParent(c.arg(1, count*mmsghdrSize))
	for i := range count {
		c.receive(parent, fields, i*mmsghdrSize, 0)
	}
}

func (c *analysis) sendmsg() {
	var header [msghdrSize]byte
	if c.mem.Read(c.args[1], header[:]) == nil {
		c.gather(u64(header[:], msgIov), iovecsSize(u64(header[:], msgIovLen)))
	}
}

// sendmmsg writes into each header how much of its message was sent.
func (c *analysis) sendmmsg() {
	count := min(uint64(uint32(c.args[2])), maxIovecs)
	if count > 0 {
		c.out(1, count*mmsghdrSize)
		c.sendmsg()
	}
}
