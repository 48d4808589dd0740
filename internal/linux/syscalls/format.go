package syscalls

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/target"
)

// A Call is one system call of a process.
type Call struct {
	Signature
	Values   [6]uint64
	Result   int64
	Returned bool

	mem  target.Memory
	word int
}

// New returns a call by its place in ByNumber.
func New(number int, mem target.Memory) *Call {
	c := &Call{Signature: Signature{Name: fmt.Sprintf("syscall_%#x", number%Numbers)}, mem: mem, word: 8}
	if all := ByNumber(); number >= 0 && number < len(all) && all[number] != "" {
		c.Signature = Describe(all[number])
	}
	if number >= Numbers {
		c.word = 4
	}
	return c
}

// shown is how many bytes of a buffer, and how many items of an array, are written out.
const shown = 32

// Early returns how many arguments can be written before the call has returned.
func (c *Call) Early() int {
	for i, a := range c.Args {
		if a.Out {
			return i
		}
	}
	return len(c.Values)
}

// Arguments writes the arguments from one place up to another.
func (c *Call) Arguments(from, to int) (all []string) {
	const creates = 0o100 | 0o20000000
	for i := from; i < to && i < len(c.Values); i++ {
		switch {
		case c.Args == nil:
			all = append(all, hex(c.Values[i]))
		case i >= len(c.Args), c.Args[i].Kind == "creat" && c.Values[i-1]&creates == 0:
		default:
			all = append(all, c.argument(i))
		}
	}
	return all
}

// Errno returns the error of a call that has failed, or 0.
func (c *Call) Errno() syscall.Errno {
	if c.Result < 0 && c.Result > -4096 {
		return syscall.Errno(-c.Result)
	}
	return 0
}

// restarts names the results by which the kernel marks a call that a signal has interrupted.
var restarts = map[int64]string{-512: "ERESTARTSYS", -513: "ERESTARTNOINTR", -514: "ERESTARTNOHAND", -516: "ERESTART_RESTARTBLOCK"}

// Restarts reports whether a result says that the call was interrupted, and may be made again.
func Restarts(result int64) bool { return restarts[result] != "" }

// Outcome writes the result.
func (c *Call) Outcome() string {
	switch errno := c.Errno(); {
	case !c.Returned:
		return "?"
	case Restarts(c.Result):
		return "? " + restarts[c.Result] + " (Interrupted by signal)"
	case errno != 0:
		text := errno.Error()
		return fmt.Sprintf("-1 %s (%s)", cmp.Or(unix.ErrnoName(errno), strconv.Itoa(int(errno))), strings.ToUpper(text[:1])+text[1:])
	case c.Signature.Result == "ptr":
		return hex(ctype.IntRep(c.word, false, false).Wrap(uint64(c.Result)))
	case c.Signature.Result == "oct":
		return fmt.Sprintf("%#03o", c.Result)
	}
	return strconv.FormatInt(c.Result, 10)
}

func hex(v uint64) string {
	if v == 0 {
		return "0"
	}
	return fmt.Sprintf("%#x", v)
}

func (c *Call) argument(i int) string {
	a, v := c.Args[i], c.Values[i]
	if names, ok := constants[a.Kind]; ok {
		return spell(names, uint64(uint32(v)))
	}
	switch a.Kind {
	case "at":
		if int32(v) == -100 {
			return "AT_FDCWD"
		}
		fallthrough
	case "":
		return strconv.Itoa(int(int32(v)))
	case "uint":
		return fmt.Sprint(uint32(v))
	case "long":
		return fmt.Sprint(int64(ctype.IntRep(c.word, true, false).Wrap(v)))
	case "size":
		return fmt.Sprint(v)
	case "hex":
		return hex(v)
	case "oct", "creat":
		return fmt.Sprintf("%#03o", uint16(v))
	case "signal":
		return SignalName(int(int32(v)))
	}
	if v == 0 {
		return "NULL"
	}
	if !a.Out || c.Returned && c.Errno() == 0 {
		if text, ok := c.pointee(i); ok {
			return text
		}
	}
	return hex(v)
}

// SignalName returns a name such as SIGTERM, or else the number.
func SignalName(n int) string { return cmp.Or(unix.SignalName(syscall.Signal(n)), strconv.Itoa(n)) }

// quote writes bytes as a literal of C that is plain ASCII.
func quote(data []byte, cut bool) string {
	b := []byte{'"'}
	for i, ch := range data {
		switch named := strings.IndexByte("\"\\\f\n\r\t\v", ch); {
		case named >= 0:
			b = append(b, '\\', `"\fnrtv`[named])
		case ch >= ' ' && ch <= '~':
			b = append(b, ch)
		case i+1 < len(data) && data[i+1] >= '0' && data[i+1] <= '7':
			b = fmt.Appendf(b, `\%03o`, ch)
		default:
			b = fmt.Appendf(b, `\%o`, ch)
		}
	}
	if b = append(b, '"'); cut {
		b = append(b, "..."...)
	}
	return string(b)
}

func (c *Call) data(addr, n uint64) (string, bool) {
	p := make([]byte, min(n, shown))
	ok := n == 0 || c.mem.Read(addr, p) == nil
	return quote(p, n > shown), ok
}

func (c *Call) text(addr uint64, most int) (string, bool) {
	s, err := target.CString(c.mem, addr, most+1)
	return quote(s[:min(len(s), most)], len(s) > most), err == nil
}

// pointee writes what argument i points at.
func (c *Call) pointee(i int) (text string, ok bool) {
	a, addr, count := c.Args[i], c.Values[i], c.Values[min(i+1, 5)]
	ok = true
	at := func(offset, size int) uint64 {
		p := make([]byte, size)
		ok = ok && c.mem.Read(addr+uint64(offset), p) == nil
		return ctype.Uint(p, false)
	}
	list := func(n uint64, item func(int) string) string {
		var items []string
		for k := 0; uint64(k) < n && ok; k++ {
			if k == shown {
				items = append(items, "...")
				break
			}
			items = append(items, item(k))
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	switch w := c.word; a.Kind {
	case "path", "text":
		return c.text(addr, 4096)
	case "data":
		if a.Out {
			count = min(count, uint64(c.Result))
		}
		return c.data(addr, count)
	case "argv", "envp":
		n := 0
		for at(n*w, w) != 0 && ok {
			n++
		}
		if text = fmt.Sprintf("%#x /* %d vars */", addr, n); a.Kind == "argv" {
			text = list(uint64(n), func(k int) string { s, _ := c.text(at(k*w, w), shown); return s })
		}
	case "iov":
		left := ^uint64(0)
		if a.Out {
			left = uint64(c.Result)
		}
		text = list(uint64(uint32(count)), func(k int) string {
			size := at((2*k+1)*w, w)
			s, _ := c.data(at(2*k*w, w), min(size, left))
			left -= min(size, left)
			return fmt.Sprintf("{iov_base=%s, iov_len=%d}", s, size)
		})
	case "polls":
		text = list(count, func(k int) string {
			return fmt.Sprintf("{fd=%d, events=%s}", int32(at(8*k, 4)), spell(constants["poll"], at(8*k+4, 2)))
		})
	case "pair":
		text = fmt.Sprintf("[%d, %d]", at(0, 4), at(4, 4))
	case "time":
		text = fmt.Sprintf("{tv_sec=%d, tv_nsec=%d}", at(0, w), at(w, w))
	case "limits":
		text = fmt.Sprintf("{rlim_cur=%s, rlim_max=%s}", limit(at(0, 8)), limit(at(8, 8)))
	case "stat":
		mode := at(24, 4)
		text, ok = fmt.Sprintf("{st_mode=%s|%#03o, st_size=%d, ...}", spell(constants["file"], mode&^0o7777), mode&0o7777, at(48, 8)), ok && w == 8
	case "action":
		handler := cmp.Or(map[uint64]string{0: "SIG_DFL", 1: "SIG_IGN"}[at(0, w)], hex(at(0, w)))
		text = fmt.Sprintf("{sa_handler=%s, sa_mask=%s, sa_flags=%s}", handler, signals(at(3*w, 8)), spell(constants["sa"], at(w, 4)))
	case "sigset":
		text = signals(at(0, 8))
	case "status":
		text, ok = waitStatus(syscall.WaitStatus(at(0, 4))), ok && c.Result > 0
	case "sockaddr":
		text = c.socket(addr, at)
	default:
		return "", false
	}
	return text, ok
}

func limit(v uint64) string {
	switch {
	case v == ^uint64(0):
		return "RLIM64_INFINITY"
	case v > 1024 && v%1024 == 0:
		return fmt.Sprint(v/1024, "*1024")
	}
	return fmt.Sprint(v)
}

func signals(set uint64) string {
	var names []string
	not := ""
	if set>>32 > 0xffff && set&0xffff > 0xff { // nearly all
		not, set = "~", ^set
	}
	for n := range 64 {
		if set>>n&1 != 0 {
			names = append(names, strings.TrimPrefix(SignalName(n+1), "SIG"))
		}
	}
	return not + "[" + strings.Join(names, " ") + "]"
}

func waitStatus(s syscall.WaitStatus) string {
	switch {
	case s.Exited():
		return fmt.Sprintf("[{WIFEXITED(s) && WEXITSTATUS(s) == %d}]", s.ExitStatus())
	case s.Signaled():
		return fmt.Sprintf("[{WIFSIGNALED(s) && WTERMSIG(s) == %s}]", SignalName(int(s.Signal())))
	}
	return fmt.Sprintf("[%#x]", uint32(s))
}

func (c *Call) socket(addr uint64, at func(offset, size int) uint64) string {
	const local, inet, inet6 = 1, 2, 10
	family := at(0, 2)
	text := "{sa_family=" + spell(constants["family"], family)
	bytes := func(offset int) []byte { return binary.LittleEndian.AppendUint64(nil, at(offset, 8)) }
	switch family {
	case local:
		path, _ := c.text(addr+2, 108)
		if path == `""` {
			path, _ = c.text(addr+3, 107)
			path = "@" + path
		}
		text += ", sun_path=" + path
	case inet:
		text += fmt.Sprintf(", sin_port=htons(%d), sin_addr=inet_addr(%q)", binary.BigEndian.Uint16(bytes(2)), netip.AddrFrom4([4]byte(bytes(4))))
	case inet6:
		text += fmt.Sprintf(", sin6_port=htons(%d), sin6_addr=%q", binary.BigEndian.Uint16(bytes(2)), netip.AddrFrom16([16]byte(append(bytes(8), bytes(16)...))))
	}
	return text + "}"
}
