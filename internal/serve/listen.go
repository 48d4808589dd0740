package serve

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/suggest"
)

// A Listener accepts the connections of our own user. A client can run any code as that user.
type Listener struct {
	net.Listener
	insecure bool

	// Warn hears of a connection that is turned away.
	Warn func(text string)
}

// Listen makes a socket file that only our user can open, or listens on "host:port". Unless insecure is set, the host must be loopback.
func Listen(addr string, insecure bool) (*Listener, error) {
	if strings.Contains(addr, "/") || !strings.Contains(addr, ":") {
		defer syscall.Umask(syscall.Umask(0o177))
		if addr != "" && addr[0] == '@' { // or it would be in the abstract name space, which has no modes
			addr = "./" + addr
		}
		l, err := net.Listen("unix", addr)
		return &Listener{Listener: l}, err
	}
	if addr[0] == ':' && !insecure {
		addr = "127.0.0.1" + addr
	}
	at, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	if !at.IP.IsLoopback() && !insecure {
		return nil, suggest.Text(fmt.Errorf("anyone who can reach %s could run code as you", addr),
			`use --remote "| ssh HOST cqct serve --stdio", or else say --insecure`)
	}
	l, err := net.ListenTCP("tcp", at)
	return &Listener{Listener: l, insecure: insecure}, err
}

// Accept returns the next connection that is allowed.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		var uid int
		if local, ok := conn.(*net.UnixConn); ok {
			_, uid = rsp.Peer(local)
		} else {
			uid = owner(conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort())
		}
		if uid == os.Geteuid() || l.insecure {
			return conn, nil
		}
		_ = conn.Close() // nothing was sent
		l.Warn("turned away a connection that is not from this user")
	}
}

// owner returns the user whose socket on this machine connects one address to another, or -1.
func owner(from, to netip.AddrPort) int {
	const established = "01"
	spell := func(a netip.AddrPort, wide bool) (text string) {
		ip := a.Addr().Unmap().AsSlice()
		if wide {
			ip = new(a.Addr().As16())[:]
		}
		for word := range slices.Chunk(ip, 4) {
			text += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(word))
		}
		return fmt.Sprintf("%s:%04X", text, a.Port())
	}
	for file, wide := range map[string]bool{"tcp": false, "tcp6": true} {
		table, _ := os.ReadFile("/proc/net/" + file) // without it no one is known
		for line := range strings.Lines(string(table)) {
			if f := strings.Fields(line); len(f) > 7 && f[1] == spell(from, wide) && f[2] == spell(to, wide) && f[3] == established {
				if uid, err := strconv.Atoi(f[7]); err == nil {
					return uid
				}
			}
		}
	}
	return -1
}
