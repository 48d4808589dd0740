// Package serve puts this machine's processes behind GDB's remote protocol.
package serve

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

// A Server serves one client at a time. Only the goroutine that first uses it may do so.
type Server struct {
	// Files are the standard streams of what it launches.
	Files [3]*os.File

	tracer   ptrace.Tracer
	process  target.Runner // nil if there is none
	attached bool
	rerun    *rerun // if that is a saved run
	quitting atomic.Bool
	stream   atomic.Pointer[rsp.Conn]
	session
}

// A session is what one client has set.
type session struct {
	conn     *rsp.Conn
	packets  chan string
	running  atomic.Bool
	features []string
	general  target.Thread // whose registers are meant
	last     string        // the last stop reply
	passed   []int         // the signals that it does not want to hear of
	watches  map[string]int
	files    map[uint64]*servedFile
	opened   uint64 // the latest descriptor
}

// Launch starts a program, to be served.
func (s *Server) Launch(argv []string) error {
	return s.take(false, func() (target.Runner, error) { return s.tracer.Launch(target.Command{Argv: argv, Files: s.Files}) })
}

// Attach stops a process, to be served.
func (s *Server) Attach(pid int) error {
	return s.take(true, func() (target.Runner, error) { return s.tracer.Attach(pid) })
}

func (s *Server) take(attached bool, open func() (target.Runner, error)) error {
	if s.process != nil || s.rerun != nil {
		return errors.New("the server has a process already")
	}
	p, err := open()
	if err != nil {
		return err
	}
	p.(target.Reporter).Report([]target.StopKind{target.Signal}, false)
	s.process, s.attached, s.general, s.watches = p, attached, p.Threads()[0], map[string]int{}
	signal := arch.SIGTRAP
	if attached {
		signal = 0
	}
	s.last = s.stopReply(s.general, signal, "")
	return nil
}

// Close kills a process that was launched, and lets any other go.
func (s *Server) Close() error {
	s.process, s.last = nil, ""
	if r := s.rerun; r != nil {
		s.rerun = nil
		_ = r.run.Close() // it was only read
	}
	return s.tracer.Close()
}

// Quit makes Serve return. Any goroutine may call it.
func (s *Server) Quit() {
	s.quitting.Store(true)
	s.tracer.Wake()
	if conn := s.stream.Load(); conn != nil {
		_ = conn.Close() // it may be closed already
	}
}

// Serve answers a client until it leaves, and then closes the stream and the server.
func (s *Server) Serve(stream rsp.Stream) (err error) {
	s.conn, s.packets, s.files, s.passed = &rsp.Conn{Stream: stream}, make(chan string, 64), map[uint64]*servedFile{}, nil
	s.stream.Store(s.conn)
	defer func() {
		for _, f := range s.files {
			_ = f.close() // it was only read
		}
		_ = stream.Close() // the client may have gone
		err = errors.Join(err, s.Close())
	}()
	var ended error
	go func(conn *rsp.Conn, packets chan<- string) {
		defer close(packets)
		for ended == nil {
			var packet string
			packet, ended = conn.Receive()
			switch {
			case ended != nil, packet == rsp.Interrupt && s.running.Load():
				s.tracer.Wake()
			case packet != rsp.Interrupt:
				conn.NoAck = conn.NoAck || packet == "QStartNoAckMode"
				s.running.Store(s.running.Load() || resumes(packet))
				packets <- packet
			}
		}
	}(s.conn, s.packets)
	for packet := range s.packets {
		if reply := s.answer(packet); s.quitting.Load() || packet != "k" && s.conn.Send(reply) != nil {
			return nil
		}
	}
	if errors.Is(ended, io.EOF) || errors.As(ended, new(*os.SyscallError)) || s.quitting.Load() {
		return nil
	}
	return fmt.Errorf("cannot talk to the client: %w", ended)
}

func resumes(packet string) bool {
	return strings.HasPrefix(packet, "vCont;") || packet != "" && strings.ContainsAny(packet[:1], "bcCsS")
}

// outcome words an error as the client can take it.
func (s *Server) outcome(reply string, err error) string {
	if err == nil {
		return reply
	}
	return "E." + strings.Map(func(r rune) rune {
		if r < ' ' || strings.ContainsRune("#$*}", r) {
			return '?'
		}
		return r
	}, err.Error())
}

func unhex(text string) string {
	data, _ := hex.DecodeString(text) // as much as is sound
	return string(data)
}

// answer handles the requests that need no process.
func (s *Server) answer(packet string) string {
	name, rest := packet, ""
	if i := strings.IndexAny(packet, ":;,"); i >= 0 {
		name, rest = packet[:i], packet[i+1:]
	}
	switch name {
	case "qSupported":
		s.features = strings.Split(rest, ";")
		reverse := ""
		if s.rerun != nil {
			reverse = "ReverseContinue+;ReverseStep+;"
		}
		return reverse + "PacketSize=20020;QStartNoAckMode+;QPassSignals+;qXfer:features:read+;qXfer:auxv:read+;qXfer:exec-file:read+;qXfer:siginfo:read+;" +
			"multiprocess+;swbreak+;hwbreak+;exec-events+;vContSupported+;cqct-passes+"
	case "QStartNoAckMode", "!", "qSymbol":
		return "OK"
	case "vCont?":
		return "vCont;c;C;s;S"
	case "?":
		return cmp.Or(s.last, "W00")
	case "QPassSignals":
		s.passed = nil
		for number := range strings.SplitSeq(rest, ";") {
			s.passed = append(s.passed, rsp.LinuxSignal(int(rsp.Hex(number))))
		}
		return "OK"
	case "vRun":
		var argv []string
		for arg := range strings.SplitSeq(rest, ";") {
			argv = append(argv, unhex(arg))
		}
		err := s.Launch(argv)
		return s.outcome(s.last, err)
	case "vAttach":
		err := s.Attach(int(rsp.Hex(rest)))
		return s.outcome(s.last, err)
	case "vFile":
		return s.file(rest)
	}
	if s.process != nil {
		return s.control(packet, name, rest)
	}
	switch s.running.Store(false); {
	case name == "qfThreadInfo":
		return "l"
	case packet == "" || strings.ContainsAny(packet[:1], "qQv") && name != "qXfer" && !resumes(packet):
		return ""
	case packet[0] == 'H':
		return "OK"
	}
	return "E01"
}

func (s *Server) wants(feature string) bool { return slices.Contains(s.features, feature+"+") }
