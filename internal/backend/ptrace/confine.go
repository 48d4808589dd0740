//go:build linux && amd64

package ptrace

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A replay's own system calls are skipped by ptrace. But a saved run is someone else's code, and may have been made to
// get one past us, as in a step. So the kernel too refuses all but the few that we make for it, which reach nothing outside.

// ownMemoryCalls are allowed whatever their arguments. The process has no descriptor but those of memfd_create.
var ownMemoryCalls = []uint32{unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MPROTECT, unix.SYS_MUNLOCK, unix.SYS_MINCORE,
	unix.SYS_MEMFD_CREATE, unix.SYS_CLOSE, unix.SYS_RT_SIGACTION}

// restrictedCalls are allowed with some values of one argument. A clone is traced from its birth, and dies with us.
var restrictedCalls = []struct {
	number, argument uint32
	values           []uint32
}{
	{unix.SYS_CLONE, 0, []uint32{unix.CLONE_PARENT}},
	{unix.SYS_MADVISE, 2, []uint32{unix.MADV_DONTNEED, unix.MADV_DONTFORK, unix.MADV_NOHUGEPAGE, unix.MADV_GUARD_INSTALL, unix.MADV_GUARD_REMOVE}},
}

// replayFilter returns the seccomp filter of a restored process.
func replayFilter() []unix.SockFilter {
	const numberAt, archAt, argumentsAt = 0, 4, 16
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	unless := func(value uint32, skip int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: uint8(skip)}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	refuse := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	calls := []unix.SockFilter{load(numberAt)}
	for _, number := range ownMemoryCalls {
		calls = append(calls, unless(number, 1), allow)
	}
	for _, c := range restrictedCalls { // the kernel looks only at the lower half of those arguments
		calls = append(calls, unless(c.number, 2+2*len(c.values)), load(argumentsAt+8*c.argument))
		for _, value := range c.values {
			calls = append(calls, unless(value, 1), allow)
		}
		calls = append(calls, refuse)
	}
	program := []unix.SockFilter{load(archAt), unless(unix.AUDIT_ARCH_X86_64, len(calls))}
	return append(append(program, calls...), refuse)
}

// confine installs that filter for good, by way of some memory that is free for a moment.
func (t *thread) confine(room uint64) error {
	const headerSize = 16
	filter := replayFilter()
	data, _ := binary.Append(nil, binary.LittleEndian, [2]uint64{uint64(len(filter)), room + headerSize}) // both have a fixed size
	data, _ = binary.Append(data, binary.LittleEndian, filter)
	if err := t.process.writeRaw(room, data); err != nil {
		return err
	}
	if _, err := t.syscall(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	_, err := t.syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, room, 0, 0)
	return err
}
