//go:build !linux

package rsp

import (
	"net"
	"syscall"
)

// dieWithParent cannot be done here.
func dieWithParent(*syscall.SysProcAttr) {}

// Peer cannot tell who is at the other end of a socket file here.
func Peer(*net.UnixConn) (pid, uid int) { return 0, -1 }
