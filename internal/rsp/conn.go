// Package rsp is GDB's remote serial protocol, as far as clients and servers share it: packets,
// signal numbers, descriptions of registers, and the starting of stubs.
package rsp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Timeout is how long a stub may take to answer a request.
const Timeout = 10 * time.Second

// MaxPacket bounds a packet, before and after it is expanded.
const MaxPacket = 1 << 20

// Interrupt is what Receive returns for the byte that asks a running target to stop.
const Interrupt = "\x03"

// A Stream is a connection to the other side.
type Stream interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
}

// A Conn carries packets. One goroutine may send while another receives.
type Conn struct {
	Stream

	// NoAck is set once both sides have agreed to do without acknowledgements.
	NoAck bool

	// LateAck sends an acknowledgement with the next request, which saves the stub a wakening. It suits one goroutine that ends the stub itself.
	LateAck bool
	owed    []byte

	buffer []byte // received and not yet taken
	space  [1 << 16]byte
	broken error

	sending sync.Mutex // guards last and resent
	last    []byte     // the packet that has yet to be acknowledged
	resent  int        // how often that has been sent again
	garbled int        // how many packets in a row have come with a wrong checksum
}

// maxResends bounds how often one packet is sent again, or asked for again.
const maxResends = 10

// Send sends packets, in one write.
func (c *Conn) Send(packets ...string) error {
	var out []byte
	if c.LateAck {
		out, c.owed = c.owed, nil
	}
	for _, p := range packets {
		out = fmt.Appendf(out, "$%s#%02x", p, checksum([]byte(p)))
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	c.last, c.resent = nil, 0
	if len(packets) == 1 { // of several, the later ones would be carried out first
		c.last = out[bytes.IndexByte(out, '$'):]
	}
	_, err := c.Write(out)
	return err
}

// resend answers a request for the last packet.
func (c *Conn) resend() error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.resent++
	switch {
	case c.last == nil:
		return errors.New("it asked for a packet again, and which one cannot be told")
	case c.resent > maxResends:
		return fmt.Errorf("it refused a packet %d times, so the line is too noisy", maxResends)
	}
	_, err := c.Write(c.last)
	return err
}

// intact checks the packet that ends at a '#'. It drops a garbled one, and asks for it again.
func (c *Conn) intact(end int) (bool, error) {
	sum, err := strconv.ParseUint(string(c.buffer[end+1:end+3]), 16, 8)
	if err == nil && (c.NoAck || byte(sum) == checksum(c.buffer[1:end])) {
		c.garbled = 0
		return true, nil
	}
	c.buffer = c.buffer[end+3:]
	c.garbled++
	if c.NoAck || c.LateAck || c.garbled > maxResends {
		return false, errors.New("it sent a packet with a wrong checksum")
	}
	_, err = c.Write([]byte{'-'})
	return false, err
}

func checksum(p []byte) (sum byte) {
	for _, b := range p {
		sum += b
	}
	return sum
}

// Receive returns the next packet. After a deadline has passed it may be called again.
func (c *Conn) Receive() (string, error) {
	for {
		c.buffer = bytes.TrimLeft(c.buffer, "+")
		end := bytes.IndexByte(c.buffer, '#')
		switch {
		case len(c.buffer) == 0:
		case c.buffer[0] == Interrupt[0]:
			c.buffer = c.buffer[1:]
			return Interrupt, nil
		case c.buffer[0] == '-':
			c.buffer = c.buffer[1:]
			if err := c.resend(); err != nil {
				return "", err
			}
			continue
		case c.buffer[0] != '$':
			return "", fmt.Errorf("it sent %q, which is not GDB's remote protocol", c.buffer[:min(len(c.buffer), 40)])
		case end >= 0 && end+3 <= len(c.buffer):
			switch intact, err := c.intact(end); {
			case err != nil:
				return "", err
			case intact:
				return c.take(end)
			}
			continue
		case len(c.buffer) > MaxPacket:
			return "", fmt.Errorf("it sent a packet of more than %d bytes", MaxPacket)
		}
		n, err := c.Read(c.space[:])
		if c.buffer = append(c.buffer, c.space[:n]...); n == 0 && err != nil {
			return "", err
		}
	}
}

// take removes the packet that ends at a '#', and expands its runs.
func (c *Conn) take(end int) (string, error) {
	body := c.buffer[1:end]
	c.buffer = c.buffer[end+3:]
	if c.LateAck {
		c.owed = append(c.owed, '+')
	} else if !c.NoAck {
		_, _ = c.Write([]byte{'+'}) // after its last packet it may have gone
	}
	out := make([]byte, 0, 2*len(body))
	for {
		before, after, run := bytes.Cut(body, []byte{'*'})
		if out = append(out, before...); !run {
			return string(out), nil
		}
		if len(out) == 0 || len(after) == 0 || after[0] < 29 || len(out) > MaxPacket {
			return "", errors.New("it sent a packet with a malformed run")
		}
		for last, n := out[len(out)-1], after[0]-29; n > 0; n-- {
			out = append(out, last)
		}
		body = after[1:]
	}
}

// Fail marks the connection as no longer usable, and returns the error that says why.
func (c *Conn) Fail(err error) error {
	switch {
	case c.broken != nil:
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.broken = fmt.Errorf("the stub did not answer within %v", Timeout)
	case errors.Is(err, io.EOF), errors.As(err, new(*os.SyscallError)), errors.As(err, new(*os.PathError)):
		c.broken = errors.New("the stub has closed the connection")
	default:
		c.broken = fmt.Errorf("cannot talk to the stub: %w", err)
	}
	return c.broken
}

// Broken returns what Fail returned, or nil.
func (c *Conn) Broken() error { return c.broken }

// Post sends requests, and starts the time in which they must be answered.
func (c *Conn) Post(requests ...string) error {
	if c.broken != nil {
		return c.broken
	}
	if err := errors.Join(c.SetDeadline(time.Now().Add(Timeout)), c.Send(requests...)); err != nil {
		return c.Fail(err)
	}
	return nil
}

// Answer returns the next reply.
func (c *Conn) Answer() (string, error) {
	reply, err := c.Receive()
	if err != nil {
		return "", c.Fail(err)
	}
	return reply, nil
}

// Ask sends a request and returns the reply, which is empty if the stub does not know the request.
func (c *Conn) Ask(format string, args ...any) (string, error) {
	if err := c.Post(fmt.Sprintf(format, args...)); err != nil {
		return "", err
	}
	return c.Answer()
}

// Refused reports whether a reply is an error.
func Refused(reply string) bool {
	return len(reply) == 3 && reply[0] == 'E' || strings.HasPrefix(reply, "E.")
}

// Do sends a request whose reply must be OK.
func (c *Conn) Do(format string, args ...any) error {
	switch reply, err := c.Ask(format, args...); {
	case err != nil || reply == "OK":
		return err
	case reply == "":
		return fmt.Errorf("the stub cannot do that: %w", errors.ErrUnsupported)
	default:
		return fmt.Errorf("the stub refused: %.80q", reply)
	}
}

// Transfer reads a whole qXfer object, such as "auxv" or "features".
func (c *Conn) Transfer(object, annex string) (data []byte, err error) {
	for len(data) < 16*MaxPacket {
		reply, err := c.Ask("qXfer:%s:read:%s:%x,ffb", object, annex, len(data))
		if err != nil {
			return nil, err
		}
		if reply == "" || reply == "m" || reply[0] != 'm' && reply[0] != 'l' {
			break
		}
		if data = append(data, Unescape(reply[1:])...); reply[0] == 'l' {
			return data, nil
		}
	}
	return nil, fmt.Errorf("the stub does not give its %s", strings.TrimSpace(object+" "+annex))
}

// Escape makes binary data fit for a packet.
func Escape(data []byte) string {
	out := make([]byte, 0, len(data)+len(data)/8)
	for _, b := range data {
		if b == '#' || b == '$' || b == '}' || b == '*' {
			out, b = append(out, '}'), b^0x20
		}
		out = append(out, b)
	}
	return string(out)
}

// Unescape undoes Escape.
func Unescape(text string) []byte {
	out := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		b := text[i]
		if b == '}' && i+1 < len(text) {
			i++
			b = text[i] ^ 0x20
		}
		out = append(out, b)
	}
	return out
}

// Hex reads a number, or gives 0.
func Hex(text string) uint64 {
	v, _ := strconv.ParseUint(text, 16, 64)
	return v
}

// gdbSignals has GDB's number for each of Linux's signals below 33, on x86.
var gdbSignals = [...]int{0, 1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28, 23, 32, 12, 77}

// GDBSignal returns the protocol's number for a signal of Linux's.
func GDBSignal(linux int) int {
	switch {
	case linux < len(gdbSignals):
		return gdbSignals[linux]
	case linux < 64:
		return linux + 12
	}
	return 78
}

// LinuxSignal undoes GDBSignal. It gives 0 for one that Linux lacks.
func LinuxSignal(gdb int) int {
	for linux := range 65 {
		if GDBSignal(linux) == gdb {
			return linux
		}
	}
	return 0
}
