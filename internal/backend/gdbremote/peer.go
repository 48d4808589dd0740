package gdbremote

import (
	"net"

	"github.com/cqct/cqct/internal/rsp"
)

// peer returns the id of the process that listens on a socket file, or 0.
func peer(stream rsp.Stream) int {
	if conn, ok := stream.(*net.UnixConn); ok {
		pid, _ := rsp.Peer(conn)
		return pid
	}
	return 0
}
