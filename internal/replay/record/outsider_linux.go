package record

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A notifier is an instance of inotify, which is made when it is first needed.
type notifier struct {
	fd     int
	opened bool
}

// anyWatch is that of the event which says that others have been lost.
const anyWatch = -1

// add returns a watch on a file, or 0 if there can be none or the path is now another file's.
func (n *notifier) add(path string, inode uint64) int {
	if inodeOf(path) != inode {
		return 0
	}
	if !n.opened {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return 0
		}
		n.fd, n.opened = fd, true
	}
	// IN_CLOSE_WRITE comes once the descriptor and all mappings made from it have gone.
	watch, err := unix.InotifyAddWatch(n.fd, path, unix.IN_OPEN|unix.IN_MODIFY|unix.IN_CLOSE_WRITE)
	if err != nil {
		return 0
	}
	return watch
}

func (n *notifier) remove(watch int) {
	_, _ = unix.InotifyRmWatch(n.fd, uint32(watch)) // it goes by itself with its file
}

// drain reports whether any file has been opened, and returns the watches of those that may have been written to.
func (n *notifier) drain() (opened bool, written []int) {
	var buffer [64 * unix.SizeofInotifyEvent]byte
	for n.opened {
		size, err := unix.Read(n.fd, buffer[:])
		if err != nil {
			break
		}
		for at := 0; at < size; at += unix.SizeofInotifyEvent { // an event of a file has no name after it
			watch, mask := int32(binary.NativeEndian.Uint32(buffer[at:])), binary.NativeEndian.Uint32(buffer[at+4:])
			opened = opened || mask&(unix.IN_OPEN|unix.IN_Q_OVERFLOW) != 0
			if mask&(unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_Q_OVERFLOW) != 0 {
				written = append(written, int(watch))
			}
		}
	}
	return opened, written
}

func (n *notifier) close() error {
	if !n.opened {
		return nil
	}
	n.opened = false
	return unix.Close(n.fd)
}

// inodeOf returns that of a file, or 0.
func inodeOf(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // it is then left as it is
	return stat.Ino
}
