package syscalls

// Levels of socket options.
const (
	solIP      = 0
	solSocket  = 1
	solTCP     = 6
	solUDP     = 17
	solIPv6    = 41
	solICMPv6  = 58
	solRaw     = 255
	solPacket  = 263
	solNetlink = 270
	solTLS     = 282
)

// plainOption reports whether a socket option keeps within the value and the length that it is given.
// Others hold pointers, go by a count inside the value, write when they are set, or map memory.
func plainOption(level, name int) bool {
	const (
		ipFilter, groupFilter = 41, 48 // IP_MSFILTER, MCAST_MSFILTER
		flowLabels            = 32     // IPV6_FLOWLABEL_MGR
		netfilter             = 64     // the first of iptables' options
		zeroCopyReceive       = 35
	)
	switch level {
	case solIP:
		return name < netfilter && name != ipFilter && name != groupFilter
	case solIPv6:
		return name != netfilter && name != groupFilter && name != flowLabels
	case solTCP:
		return name != zeroCopyReceive
	case solSocket, solUDP, solICMPv6, solRaw, solPacket, solNetlink, solTLS:
		return true
	}
	return false
}

func (c *analysis) getsockopt() {
	const getFilter, instructionSize = 26, 8
	level, name := c.int(1), c.int(2)
	if !plainOption(level, name) {
		c.Known = false
	}
	if level == solSocket && name == getFilter && len(c.Buffers) > 0 && c.Buffers[0].Arg == 3 {
		c.Buffers[0].Size *= instructionSize // its length counts instructions
	}
}

func (c *analysis) setsockopt() { c.Known = plainOption(c.int(1), c.int(2)) }
