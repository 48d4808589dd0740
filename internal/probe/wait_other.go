//go:build !linux

package probe

// awaitExit is never reached here, where no process can be traced.
func awaitExit(int) {}
