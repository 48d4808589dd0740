//go:build !linux

package rsp

import "syscall"

// dieWithParent cannot be done here.
func dieWithParent(*syscall.SysProcAttr) {}
