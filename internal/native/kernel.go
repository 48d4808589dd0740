package native

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/target"
)

// A copy has no files, and makes no system calls. Those that a check asks for are answered here.

// maxOutput is how much of the end of what a check prints is kept.
const maxOutput = 16 << 10

// The calls that are really made, since they touch only the copy; and those that succeed with nothing done.
var (
	private = []string{"brk", "mmap", "munmap", "mremap", "mprotect", "madvise", "clock_gettime", "gettimeofday", "time", "getrandom",
		"getuid", "geteuid", "getgid", "getegid", "uname", "sysinfo", "getrlimit", "sched_getaffinity", "getcpu", "getrusage"}
	idle = []string{"rt_sigprocmask", "rt_sigaction", "sigaltstack", "close", "fsync", "fdatasync"}
)

// Errors, as results.
const badFile, noSuchFile = 1<<64 - 9, 1<<64 - 2

// serve answers a system call, or returns the error with which the check ends.
func (c *copied) serve(number uint64, regs *arch.Regs) (err error) {
	const patience = 10_000
	v, result := regs.Values, uint64(0)
	args, pc := []uint64{v[rdi], v[rsi], v[rdx], v[r10], v[8], v[9]}, v[arch.AMD64.PC]
	switch name := syscalls.Name(int(number)); {
	case slices.Contains(private, name):
		result = c.forward(number, args)
	case slices.Contains(idle, name):
	case name == "write":
		result = c.write(args[0], args[1], args[2])
	case name == "writev":
		result = c.writev(args[0], args[1], args[2])
	case name == "getpid":
		result = uint64(c.frame.Target.Process.Pid())
	case name == "gettid":
		result = uint64(c.task.ID())
	case name == "futex":
		err = c.futex(args[0], args[1], pc)
	case name == "sched_yield" || strings.HasSuffix(name, "nanosleep"):
		if c.yields++; c.yields > patience {
			err = c.waits(pc)
		}
	case name == "exit" || name == "exit_group":
		err = exited(args[0])
	case name == "kill" || name == "tkill" || name == "tgkill":
		err = c.aborted()
	case strings.Contains(name, "stat") && int32(args[0]) >= 0 && args[0] < 1<<31 || name == "ioctl" || name == "lseek": // as stdio asks of a stream
		result = badFile
	case strings.HasPrefix(name, "open") && isHousekeeping(c.text(args[0])+c.text(args[1])):
		result = noSuchFile
	default:
		err = fmt.Errorf("the check makes the system call %s%s, but it runs in a copy of the process that cannot touch the world", name, c.where(pc))
	}
	if err != nil {
		return err
	}
	return c.task.(target.RegWriter).SetReg(rax, result)
}

// isHousekeeping reports whether a path is one that the C library tries of its own accord, and can do without.
func isHousekeeping(path string) bool {
	return slices.ContainsFunc([]string{"/proc/sys/", "/sys/", "locale", "zoneinfo", "/etc/localtime"}, func(part string) bool { return strings.Contains(path, part) })
}

func (c *copied) forward(number uint64, args []uint64) uint64 {
	const noMemory = 1<<64 - 12
	result, err := c.host.Syscall(number, args...)
	if err != nil {
		return noMemory
	}
	return result
}

func (c *copied) write(fd, addr, size uint64) uint64 {
	const stdout, stderr = 1, 2
	data := make([]byte, min(size, maxOutput))
	if fd = uint64(uint32(fd)); fd != stdout && fd != stderr || c.host.Read(addr+size-uint64(len(data)), data) != nil {
		return size
	}
	c.output = append(c.output, data...)
	c.output = c.output[max(len(c.output)-maxOutput, 0):]
	if fd == stderr && len(c.complaint) < maxOutput {
		c.complaint += string(data)
	}
	return size
}

func (c *copied) writev(fd, vector, count uint64) (total uint64) {
	const most = 1024
	var entry [16]byte
	for i := range min(count, most) {
		if c.host.Read(vector+16*i, entry[:]) == nil {
			total += c.write(fd, binary.LittleEndian.Uint64(entry[:]), binary.LittleEndian.Uint64(entry[8:]))
		}
	}
	return total
}

// futex lets a wake succeed. A wait would never end, but the lock of a stream or of the allocator is taken from its holder.
func (c *copied) futex(addr, operation, pc uint64) error {
	const wake, wakeBitset, kind = 1, 10, 0x7f
	if operation&kind == wake || operation&kind == wakeBitset {
		return nil
	}
	if !strings.HasSuffix(c.frame.Program.PlaceAt(pc).Outermost().Name(), "lll_lock_wait_private") {
		return c.waits(pc)
	}
	c.intruded = true
	return c.host.Write(addr, make([]byte, 4))
}
