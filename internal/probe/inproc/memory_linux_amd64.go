package inproc

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// allowance returns how large the shared memory may be, under our own limits.
func allowance() int64 {
	space, file := unix.Rlimit{Cur: math.MaxInt64}, unix.Rlimit{Cur: math.MaxInt64}
	_ = unix.Getrlimit(unix.RLIMIT_AS, &space) // if it fails, there is taken to be no limit
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &file)
	return int64(min(space.Cur/16, file.Cur))
}

// newMemory makes a file in memory, and maps it. Only the pages that are used cost anything.
func newMemory(size int64) (*os.File, memory, error) {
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

// copyMemory returns a copy of the start of such a file, which is ours alone. It leaves out the pages that are not used.
func copyMemory(file *os.File, size int64) (memory, error) {
	data, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	for end := int64(0); err == nil; {
		var start int64
		start, err = file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			return data, nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = file.ReadAt(data[start:min(end, size)], start)
		}
	}
	return nil, errors.Join(err, unix.Munmap(data))
}

// cycles reads the time-stamp counter, after all earlier instructions and before all later ones.
func cycles() uint64
