package system

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// A socket is a connection or a listener.
type socket interface {
	syscall.Conn
	io.Closer
}

func socketPair() (a, b *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), ""), os.NewFile(uintptr(fds[1]), ""), nil
}

func dial(network string) func(string) (io.Closer, error) {
	return func(addr string) (io.Closer, error) { return net.Dial(network, addr) }
}

func listen(addr string) (io.Closer, error) { return net.Listen("tcp", addr) }

// opener makes a built-in that turns an address into a file. On failure that raises an error, or else gives nil.
func opener(open func(addr string) (io.Closer, error), raises bool) func(*interp.Call) (value.Value, error) {
	return func(c *interp.Call) (value.Value, error) {
		var s io.Closer
		var failure error
		addr := c.String(0)
		if err := file.Aside(c.Interp, func() { s, failure = open(addr) }); err != nil {
			return value.Nil, err
		}
		switch {
		case !file.Failed(c.Interp, failure):
			return file.Adopt(c.Interp, s.(socket), addr)
		case raises:
			return value.Nil, fmt.Errorf("cannot connect to %s: %s", addr, file.Reason(failure))
		}
		return value.Nil, nil
	}
}

func addrText(addr unix.Sockaddr) string {
	switch a := addr.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port)).String()
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port)).String()
	case *unix.SockaddrUnix:
		return a.Name
	}
	return ""
}

func accept(c *interp.Call) (value.Value, error) {
	listener, err := file.Descriptor(c.Args[0])
	for err == nil {
		if err = file.Wait(c.Interp, []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, -1); err != nil {
			break
		}
		switch fd, peer, err := unix.Accept(listener); {
		case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR):
		case file.Failed(c.Interp, err):
			return value.Nil, nil
		default:
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // it need not be TCP
			return file.Adopt(c.Interp, os.NewFile(uintptr(fd), ""), addrText(peer))
		}
	}
	return value.Nil, err
}

func swap16(c *interp.Call) (value.Value, error) {
	return c.Literal(ctype.UShort, uint64(bits.ReverseBytes16(uint16(c.Args[0].N)))), nil
}

func swap32(c *interp.Call) (value.Value, error) {
	return c.Literal(ctype.UInt, uint64(bits.ReverseBytes32(uint32(c.Args[0].N)))), nil
}

const listening = `l = tcplisten("127.0.0.1:0"); `

var network = []*interp.Builtin{
	interp.Def("tcpopen(addr: text) -> file", `Connects to "host:port", or returns nil and sets errno().`,
		listening+"isfd(tcpopen(sockname(l))) => 1", opener(dial("tcp"), false)).Effects(),
	interp.Def("opentcp(addr: text) -> file", "Is tcpopen, but failure is an error that says why.",
		listening+"isfd(opentcp(sockname(l))) => 1", opener(dial("tcp"), true)).Effects().Extension(),
	interp.Def("tcplisten(addr: text) -> file", `Listens on "host:port", or returns nil and sets errno(). Port 0 takes a free one.`,
		listening+"isfd(l) => 1", opener(listen, false)).Effects(),
	interp.Def("tcpaccept(listener: file) -> file", "Waits for a connection and returns it, or nil.",
		listening+`write(tcpopen(sockname(l)), "hi"); fread(tcpaccept(l), 2) => "hi"`, accept).Effects(),
	interp.Def("sockname(fd: file) -> string", "Returns the address of our own end of a socket.", listening+`split(sockname(l), ":")[0] => "127.0.0.1"`,
		func(c *interp.Call) (value.Value, error) {
			fd, err := file.Descriptor(c.Args[0])
			if err != nil {
				return value.Nil, err
			}
			addr, err := unix.Getsockname(fd)
			return value.String(addrText(addr)), file.Explain(c, err)
		}).Extension(),
	interp.Def("unixopen(path: text) -> file", "Connects to a socket file, or returns nil and sets errno().", `unixopen("none") => <nil>`, opener(dial("unix"), false)).Effects(),
	interp.Def("sockpair() -> list", "Returns two files that are connected to each other.", `p = sockpair(); write(p[1], "hi"); read(p[0], 9) => "hi"`,
		func(c *interp.Call) (value.Value, error) {
			a, b, err := socketPair()
			if err != nil {
				return value.Nil, file.Explain(c, err)
			}
			x, errA := file.Adopt(c.Interp, a, "<sockpair>")
			y, errB := file.Adopt(c.Interp, b, "<sockpair>")
			return value.ListOf(x, y), cmp.Or(errA, errB)
		}),
	interp.Def("inet_aton(s: text) -> unsigned int", "Returns a dotted quad as a number, first part highest, or nil.", `inet_aton("0.0.1.2") => 258`,
		func(c *interp.Call) (value.Value, error) {
			if addr, _ := netip.ParseAddr(c.String(0)); addr.Is4() {
				return c.Literal(ctype.UInt, uint64(binary.BigEndian.Uint32(addr.AsSlice()))), nil
			}
			return value.Nil, nil
		}),
	interp.Def("inet_ntoa(n: int) -> string", "Returns a number as a dotted quad.", `inet_ntoa(258) => "0.0.1.2"`, func(c *interp.Call) (value.Value, error) {
		n := c.Args[0].N
		return value.String(fmt.Sprintf("%d.%d.%d.%d", byte(n>>24), byte(n>>16), byte(n>>8), byte(n))), nil
	}),
	interp.Def("wswap(v: int) -> unsigned short", "Reverses the low two bytes of v.", "wswap(1) => 256", swap16),
	interp.Def("dswap(v: int) -> unsigned int", "Reverses the low four bytes of v.", "dswap(1) => 16777216", swap32),
	interp.Def("ctons(v: int) -> unsigned short", "Puts two bytes in network order: wswap, as every host is little-endian.", "ctons(1) => 256", swap16),
	interp.Def("ctonl(v: int) -> unsigned int", "Puts four bytes in network order: dswap, as every host is little-endian.", "ctonl(1) => 16777216", swap32),
}
