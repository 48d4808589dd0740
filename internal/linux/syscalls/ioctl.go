package syscalls

const ifreqSize = 40

// ioctls lists requests one by one, because the size and direction in a request's number cannot be trusted: the old ones
// have none, TUNGETIFF writes ten times what it says, and many structures hold pointers to more.
var ioctls = map[uint32]command{
	// Terminals.
	0x5401:     writes(36),     // TCGETS
	0x5402:     takesOne,       // TCSETS
	0x5403:     waits,          // TCSETSW
	0x5404:     waits,          // TCSETSF
	0x5405:     writes(18),     // TCGETA
	0x5406:     takesOne,       // TCSETA
	0x5407:     waits,          // TCSETAW
	0x5408:     waits,          // TCSETAF
	0x5409:     waits,          // TCSBRK
	0x540a:     takesOne,       // TCXONC
	0x540b:     takesOne,       // TCFLSH
	0x540c:     takesNothing,   // TIOCEXCL
	0x540d:     takesNothing,   // TIOCNXCL
	0x540e:     takesOne,       // TIOCSCTTY
	0x540f:     writes(4),      // TIOCGPGRP
	0x5410:     takesOne,       // TIOCSPGRP
	0x5411:     writes(4),      // TIOCOUTQ, SIOCOUTQ
	0x5412:     takesOne,       // TIOCSTI
	0x5413:     writes(8),      // TIOCGWINSZ
	0x5414:     takesOne,       // TIOCSWINSZ
	0x5415:     writes(4),      // TIOCMGET
	0x5416:     takesOne,       // TIOCMBIS
	0x5417:     takesOne,       // TIOCMBIC
	0x5418:     takesOne,       // TIOCMSET
	0x5419:     writes(4),      // TIOCGSOFTCAR
	0x541a:     takesOne,       // TIOCSSOFTCAR
	0x541d:     takesNothing,   // TIOCCONS
	0x541e:     writes(72),     // TIOCGSERIAL
	0x5420:     takesOne,       // TIOCPKT
	0x5422:     takesNothing,   // TIOCNOTTY
	0x5423:     waits,          // TIOCSETD
	0x5424:     writes(4),      // TIOCGETD
	0x5425:     waits,          // TCSBRKP
	0x5427:     {blocks: true}, // TIOCSBRK
	0x5428:     takesNothing,   // TIOCCBRK
	0x5429:     writes(4),      // TIOCGSID
	0x5437:     takesNothing,   // TIOCVHANGUP
	0x5441:     takesOne,       // TIOCGPTPEER
	0x5456:     writes(36),     // TIOCGLCKTRMIOS
	0x5457:     takesOne,       // TIOCSLCKTRMIOS
	0x545c:     waits,          // TIOCMIWAIT
	0x545d:     writes(80),     // TIOCGICOUNT
	0x802c542a: writes(44),     // TCGETS2
	0x402c542b: takesOne,       // TCSETS2
	0x402c542c: waits,          // TCSETSW2
	0x402c542d: waits,          // TCSETSF2
	0x80045430: writes(4),      // TIOCGPTN
	0x40045431: takesOne,       // TIOCSPTLCK
	0x80045432: writes(4),      // TIOCGDEV
	0x40045436: takesOne,       // TIOCSIG
	0x80045438: writes(4),      // TIOCGPKT
	0x80045439: writes(4),      // TIOCGPTLCK
	0x80045440: writes(4),      // TIOCGEXCL

	// Any descriptor.
	0x2:    writes(4),    // FIGETBSZ
	0x541b: writes(4),    // FIONREAD, SIOCINQ
	0x5421: takesOne,     // FIONBIO
	0x5450: takesNothing, // FIONCLEX
	0x5451: takesNothing, // FIOCLEX
	0x5452: takesOne,     // FIOASYNC
	0x5460: writes(8),    // FIOQSIZE

	// Sockets and interfaces.
	0x8901:     takesOne,          // FIOSETOWN
	0x8902:     takesOne,          // SIOCSPGRP
	0x8903:     writes(4),         // FIOGETOWN
	0x8904:     writes(4),         // SIOCGPGRP
	0x8905:     writes(4),         // SIOCATMARK
	0x8906:     writes(16),        // SIOCGSTAMP
	0x8907:     writes(16),        // SIOCGSTAMPNS
	0x80108906: writes(16),        // SIOCGSTAMP_NEW
	0x80108907: writes(16),        // SIOCGSTAMPNS_NEW
	0x8910:     writes(ifreqSize), // SIOCGIFNAME
	0x8913:     writes(ifreqSize), // SIOCGIFFLAGS
	0x8914:     takesOne,          // SIOCSIFFLAGS
	0x8915:     writes(ifreqSize), // SIOCGIFADDR
	0x8916:     takesOne,          // SIOCSIFADDR
	0x8917:     writes(ifreqSize), // SIOCGIFDSTADDR
	0x8919:     writes(ifreqSize), // SIOCGIFBRDADDR
	0x891b:     writes(ifreqSize), // SIOCGIFNETMASK
	0x891c:     takesOne,          // SIOCSIFNETMASK
	0x891d:     writes(ifreqSize), // SIOCGIFMETRIC
	0x8921:     writes(ifreqSize), // SIOCGIFMTU
	0x8922:     takesOne,          // SIOCSIFMTU
	0x8927:     writes(ifreqSize), // SIOCGIFHWADDR
	0x8933:     writes(ifreqSize), // SIOCGIFINDEX
	0x8942:     writes(ifreqSize), // SIOCGIFTXQLEN
	0x894b:     writes(4),         // SIOCOUTQNSD
	0x894c:     takesNothing,      // SIOCGSKNS
	0x8970:     writes(ifreqSize), // SIOCGIFMAP

	// Files and disks.
	0x80086601: writes(4),   // FS_IOC_GETFLAGS, which despite its number writes an int
	0x40086602: takesOne,    // FS_IOC_SETFLAGS
	0x80087601: writes(8),   // FS_IOC_GETVERSION: an int or a long, by the file system
	0x801c581f: writes(28),  // FS_IOC_FSGETXATTR
	0x401c5820: takesOne,    // FS_IOC_FSSETXATTR
	0x81009431: writes(256), // FS_IOC_GETFSLABEL
	0x80111500: writes(17),  // FS_IOC_GETFSUUID
	0x125e:     writes(4),   // BLKROGET
	0x1260:     writes(8),   // BLKGETSIZE
	0x1268:     writes(4),   // BLKSSZGET
	0x1278:     writes(4),   // BLKIOMIN
	0x1279:     writes(4),   // BLKIOOPT
	0x127b:     writes(4),   // BLKPBSZGET
	0x80081272: writes(8),   // BLKGETSIZE64

	// Other objects of the kernel.
	0x80045200: writes(4),                           // RNDGETENTCNT
	0x40085400: takesOne,                            // TFD_IOC_SET_TICKS
	0xb701:     takesNothing,                        // NS_GET_USERNS
	0xb702:     takesNothing,                        // NS_GET_PARENT
	0xb703:     takesNothing,                        // NS_GET_NSTYPE
	0xb704:     writes(4),                           // NS_GET_OWNER_UID
	0x2400:     takesOne,                            // PERF_EVENT_IOC_ENABLE
	0x2401:     takesOne,                            // PERF_EVENT_IOC_DISABLE
	0x2402:     takesOne,                            // PERF_EVENT_IOC_REFRESH
	0x2403:     takesOne,                            // PERF_EVENT_IOC_RESET
	0x40082404: takesOne,                            // PERF_EVENT_IOC_PERIOD
	0x80082407: writes(8),                           // PERF_EVENT_IOC_ID
	0xc0502100: {args: 1, writes: 80, blocks: true}, // SECCOMP_IOCTL_NOTIF_RECV
	0xc0182101: takesOne,                            // SECCOMP_IOCTL_NOTIF_SEND
	0x40082102: takesOne,                            // SECCOMP_IOCTL_NOTIF_ID_VALID
	0x40182103: waits,                               // SECCOMP_IOCTL_NOTIF_ADDFD
}

func (c *analysis) ioctl() {
	const interfaces, extents, clone, cloneRange = 0x8912, 0xc020660b, 0x40049409, 0x4020940d
	switch uint32(c.args[1]) {
	case interfaces: // SIOCGIFCONF takes a length and a pointer
		parent, fields := c.addParent(c.arg(2, 16))
		c.add(childBuffer(parent, fields, 8, socklen(fields, 0)))
	case extents: // FS_IOC_FIEMAP
		const header, count, extentSize = 32, 24, 56
		c.out(2, header+extentSize*c.length(c.args[2]+count))
	case clone, cloneRange:
		c.changesFile(0)
	default:
		c.command(ioctls, 1)
	}
}
