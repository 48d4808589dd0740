package saved

import (
	"os"

	"golang.org/x/sys/unix"
)

// namelessFile returns an empty one in memory.
func namelessFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("saved", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "saved"), nil
}
