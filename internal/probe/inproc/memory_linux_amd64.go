package inproc

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// newMemory makes a file in memory, and maps it. Only the pages that are used cost anything.
func newMemory(size int64) (*os.File, memory, error) {
	var allowed unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &allowed) == nil && allowed.Cur < uint64(size) {
		return nil, nil, errors.New("the limit on the size of a file is too low")
	}
	fd, err := unix.MemfdCreate("cqct-probes", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, err
	}
	file := os.NewFile(uintptr(fd), "probes")
	if err := file.Truncate(size); err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	// A target that shortened it would make us fault.
	if _, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	data, err := unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, data, nil
}

// cycles reads the time-stamp counter, after all earlier instructions and before all later ones.
func cycles() uint64
