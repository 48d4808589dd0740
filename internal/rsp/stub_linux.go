package rsp

import (
	"net"
	"syscall"
)

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// Peer returns the process and the user at the other end of a socket file, or 0 and -1.
func Peer(conn *net.UnixConn) (pid, uid int) {
	uid = -1
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // if it is closed there is no one
			if who, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
				pid, uid = int(who.Pid), int(who.Uid)
			}
		})
	}
	return pid, uid
}
