package syscalls

import (
	"bytes"
	"encoding/binary"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/target"
)

// Each line is a call to be made on the real kernel. An argument is a number, a "string", a descriptor by its name in
// openFixtures, @ for memory that holds a pattern, or [words] for memory that starts with those 64-bit words.
// After = stands how many bytes the table must allow: the kernel has to write the last of them.
const kernelCalls = `
read file @ 100 = 11
pread64 file @ 4 2 = 4
readv file [ @ 3 @ 0 @ 50 ] 3 = 11
preadv2 file [ @ 3 @ 4 ] 2 0 0 0 = 7
stat "file" @ = 144
newfstatat -100 "file" @ 0 = 144
statx -100 "file" 0 0xfff @ = 256
fstatfs file @ = 120
readlink "/proc/self/cwd" @ 3 = 3
getcwd @ 4000
getdents64 dir @ 4000
name_to_handle_at -100 "file" [ 128 ] @ 0
cachestat file [ 0 0 ] @ 0 = 40
file_getattr -100 "file" @ 24 0 = 24
sendfile socket file [ 2 ] 1
copy_file_range file [ 0 ] file [ 100 ] 5 0
fcntl file 5 [ 1 0 0 0 ]
fcntl file 16 @ = 8
fcntl file 17 @ = 8
fcntl file 1035 @ = 8
ioctl file 0x541b @ = 4
ioctl file 0x5460 @ = 8
ioctl file 2 @ = 4
ioctl file 0x80086601 @ = 4
ioctl file 0x801c581f @ = 28
ioctl file 0xc020660b [ 0 -1 1 2 ]
ioctl terminal 0x5401 @ = 36
ioctl terminal 0x5405 @ = 18
ioctl terminal 0x5413 @ = 8
ioctl terminal 0x5456 @ = 36
ioctl terminal 0x802c542a @ = 44
ioctl terminal 0x80045430 @ = 4
ioctl udp 0x8912 [ 400 @ ]
ioctl udp 0x8921 [ 0x6f6c ]
recvfrom socket @ 100 0 @ [ 100 ]
recvfrom socket @ 2 0x20 0 0 = 2
recvmsg socket [ @ 100 [ @ 2 @ 9 ] 2 @ 100 0 ] 0
recvmmsg socket [ @ 100 [ @ 2 @ 9 ] 2 @ 100 0 0 0 0 [ @ 9 ] 1 0 0 0 0 ] 2 0x40 [ 1 0 ]
sendmmsg socket [ 0 0 [ "text" 4 ] 1 0 0 0 -1 ] 1 0
getsockname udp @ [ 5 ]
getsockopt socket 1 17 @ [ 12 ]
poll [ 0x7fff0000ffffffff ] 1 0 = 8
select 3 [ 1 ] [ 6 ] [ 7 ] [ 0 1 ]
rt_sigaction 10 0 @ 8 = 32
rt_sigprocmask 0 0 @ 8 = 8
rt_sigpending @ 4 = 4
sigaltstack 0 @ = 24
clock_gettime 0 @ = 16
gettimeofday @ @ = 24
time @ = 8
times @ = 32
getitimer 0 @ = 32
adjtimex [ 0 ]
uname @ = 390
sysinfo @ = 112
getrusage 0 @ = 144
prlimit64 0 7 0 @ = 16
getresuid @ @ @ = 12
getgroups 100 @
capget [ 0x19980330 ] @
capget [ 0x20080522 ] @
capget [ 1 ] 0
getcpu @ @ 0 = 8
getrandom @ 300 0 = 300
sched_getaffinity 0 1024 @
sched_getparam 0 @ = 4
sched_getattr 0 @ 56 0 = 56
sched_setattr 0 [ 1 ] 0
sched_rr_get_interval 0 @ = 16
get_mempolicy @ @ 65 0 0 = 12
get_mempolicy 0 @ 66 0 0 = 16
get_robust_list 0 @ @ = 16
prctl 2 @ = 4
prctl 16 @ = 16
prctl 25 @ = 4
prctl 40 @ = 8
prctl 0x41555856 @ 40 0 0 = 40
arch_prctl 0x1003 @ = 8
arch_prctl 0x1021 @ = 8
seccomp 3 0 @ = 6
futex [ 0 ] 133 1 1 [ -1 ] 0x5000 = 4
futex [ 0 ] 136 0 0
waitid 0 0 @ 0x40000005 0
shmctl 0 3 @ = 72
shmctl 0 14 @ = 48
msgctl 0 3 @ = 32
semctl 0 0 3 @ = 40
keyctl 31 @ 8
listmount [ 24 -1 0 ] @ 2 0
lsm_list_modules @ [ 200 ] 0
`

// An arena is the memory that a call is given.
type arena struct {
	target.Bytes
	used  int
	names map[string]int
}

const slotSize = 4096

// slot returns fresh memory and its address.
func (a *arena) slot() ([]byte, uint64) {
	a.used += slotSize
	return a.Data[a.used:][:slotSize], a.Base + uint64(a.used)
}

// values places arguments, up to a closing bracket, and returns the words after it too.
func (a *arena) values(t *testing.T, words []string) (values []uint64, rest []string) {
	for len(words) > 0 && words[0] != "]" {
		word := words[0]
		words = words[1:]
		if n, err := strconv.ParseInt(word, 0, 64); err == nil {
			values = append(values, uint64(n))
			continue
		}
		if fd, ok := a.names[word]; ok {
			values = append(values, uint64(fd))
			continue
		}
		p, addr := a.slot()
		values = append(values, addr)
		switch word[0] {
		case '"':
			copy(p, strings.Trim(word, `"`)+"\x00")
		case '[':
			var inner []uint64
			inner, words = a.values(t, words)
			words = words[1:]
			for i, v := range inner {
				binary.LittleEndian.PutUint64(p[8*i:], v)
			}
		case '@':
		default:
			t.Fatalf("%s is no argument", word)
		}
	}
	return values, words
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func openFixtures(t *testing.T) map[string]int {
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0))
	all := map[string]int{
		"file":     must(unix.Open("file", unix.O_RDWR|unix.O_CREAT|unix.O_TRUNC, 0o600)),
		"dir":      must(unix.Open(".", unix.O_RDONLY, 0)),
		"terminal": must(unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY, 0)),
		"udp":      must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)),
		"socket":   pair[0],
		"peer":     pair[1],
	}
	t.Cleanup(func() {
		for _, fd := range all {
			must(0, unix.Close(fd))
		}
	})
	must(0, unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1))
	must(unix.Pwrite(all["file"], []byte("hello world"), 0))
	must(unix.Write(pair[1], []byte("first")))
	must(unix.Write(pair[1], []byte("second")))
	return all
}

// TestAgainstTheKernel makes calls on memory that holds a pattern, and sees that Written covers all that changes.
func TestAgainstTheKernel(t *testing.T) {
	t.Chdir(t.TempDir())
	for line := range strings.Lines(strings.TrimSpace(kernelCalls)) {
		t.Run(strings.TrimSpace(line), func(t *testing.T) {
			call, size, exact := strings.Cut(line, "=")
			// Whatever the kernel stores differs from one of two patterns.
			written, last := tryCall(t, strings.Fields(call), 0xa5)
			_, lastAgain := tryCall(t, strings.Fields(call), 0x5a)
			if !exact {
				return
			}
			if want := number(strings.TrimSpace(size)); written != want {
				t.Errorf("the table allows %d bytes, want %d", written, want)
			}
			if !last && !lastAgain && !strings.Contains(call, "[") {
				t.Error("the table allows more than the kernel writes")
			}
		})
	}
}

// tryCall returns how many bytes the table allows a call to write, and whether the last of them changed.
func tryCall(t *testing.T, words []string, pattern byte) (allowed uint64, lastChanged bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	data := must(unix.Mmap(-1, 0, 32*slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { must(0, unix.Munmap(data)) }()
	copy(data, bytes.Repeat([]byte{pattern}, len(data)))
	a := &arena{Bytes: target.Bytes{Base: uint64(uintptr(unsafe.Pointer(&data[0]))), Data: data}, names: openFixtures(t)}

	var args [6]uint64
	values, _ := a.values(t, words[1:])
	copy(args[:], values)
	n := slices.Index(arch.AMD64.Syscalls(), words[0])
	e := EffectsOf(n, args, &a.Bytes)
	if !e.Known {
		t.Fatal("not known")
	}

	before := slices.Clone(data)
	r, _, errno := unix.Syscall6(uintptr(n), uintptr(args[0]), uintptr(args[1]), uintptr(args[2]), uintptr(args[3]), uintptr(args[4]), uintptr(args[5]))
	result := int64(r)
	if errno != 0 {
		result = -int64(errno)
	}
	if errno != 0 && bytes.Equal(before, data) {
		t.Skip("this kernel refuses it:", os.NewSyscallError(words[0], errno))
	}
	for _, w := range e.Written(result) {
		from, to := w.Addr-a.Base, w.Addr-a.Base+w.Size
		allowed += w.Size
		lastChanged = before[to-1] != data[to-1]
		copy(before[from:to], data[from:to])
	}
	for i := range data {
		if data[i] != before[i] {
			t.Fatalf("gave %d and wrote byte %d of slot %d, outside %+v", result, i%slotSize, i/slotSize, e.Buffers)
		}
	}
	return allowed, lastChanged
}
