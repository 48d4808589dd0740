package probe

import (
	"errors"

	"golang.org/x/sys/unix"
)

// awaitExit returns when a process has ended, whether or not it is our child.
func awaitExit(pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
	}
	_ = unix.Close(fd)
}
