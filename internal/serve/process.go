package serve

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

func (s *Server) name(t target.Thread) string { return fmt.Sprintf("p%x.%x", s.process.Pid(), t.ID()) }

// thread returns the one of a name, or nil for one that stands for any or has ended.
func (s *Server) thread(name string) target.Thread {
	id := int(rsp.Hex(name[strings.Index(name, ".")+1:]))
	for _, t := range s.process.Threads() {
		if t.ID() == id {
			return t
		}
	}
	return nil
}

func (s *Server) stopReply(t target.Thread, signal int, reason string) string {
	return fmt.Sprintf("T%02x%sthread:%s;", rsp.GDBSignal(signal), reason, s.name(t))
}

// control handles the requests about the process.
func (s *Server) control(packet, name, rest string) string {
	if s.rerun != nil {
		if reply, own := s.rerun.answer(packet, name, rest); own {
			return reply
		}
	}
	switch name {
	case "qC":
		return "QC" + s.name(s.general)
	case "qAttached":
		if s.attached {
			return "1"
		}
		return "0"
	case "qfThreadInfo":
		var names []string
		for _, t := range s.process.Threads() {
			names = append(names, s.name(t))
		}
		return "m" + strings.Join(names, ",")
	case "qsThreadInfo":
		return "l"
	case "qXfer":
		return s.transfer(strings.Split(rest, ":"))
	case "vCont":
		return s.resume(strings.Split(rest, ";"))
	case "D":
		err := s.process.Detach()
		s.process, s.last = nil, ""
		return s.outcome("OK", err)
	case "k", "vKill":
		err := s.process.Kill()
		s.process, s.last = nil, ""
		return s.outcome("OK", err)
	case "":
		return ""
	}
	switch letter, args := packet[0], packet[1:]; letter {
	case 'c', 'C':
		return s.resume([]string{packet})
	case 's', 'S':
		return s.resume([]string{packet + ":" + s.name(s.general)})
	case 'H', 'T':
		id := args
		if letter == 'H' && id != "" { // after the letter of an operation
			id = id[1:]
		}
		t := s.thread(id)
		if t == nil && (letter == 'T' || rsp.Hex(id[strings.Index(id, ".")+1:]) != 0) {
			return "E01"
		} else if t != nil && strings.HasPrefix(packet, "Hg") {
			s.general = t
		}
		return "OK"
	case 'g', 'G', 'p', 'P':
		return s.registers(letter, args)
	case 'm', 'M', 'X':
		return s.memory(letter, args)
	case 'z', 'Z':
		return s.breakpoint(letter == 'Z', args)
	}
	return ""
}

func (s *Server) memory(letter byte, args string) string {
	place, text, _ := strings.Cut(args, ":")
	from, size, _ := strings.Cut(place, ",")
	addr, data := rsp.Hex(from), rsp.Unescape(text)
	if letter == 'm' {
		data = make([]byte, min(rsp.Hex(size), rsp.MaxPacket/4))
		if s.process.Read(addr, data) != nil { // the start may be there
			if data = data[:min(uint64(len(data)), target.PageSize-addr%target.PageSize)]; s.process.Read(addr, data) != nil {
				return "E01"
			}
		}
		return hex.EncodeToString(data)
	}
	if letter == 'M' {
		data = []byte(unhex(text))
	}
	if uint64(len(data)) != rsp.Hex(size) || target.Write(s.process, addr, data) != nil {
		return "E01"
	}
	return "OK"
}

func (s *Server) breakpoint(insert bool, args string) string {
	args, _, _ = strings.Cut(args, ";")
	f, w := append(strings.Split(args, ","), "", ""), s.process.(target.Watcher)
	addr := rsp.Hex(f[1])
	var err error
	switch kind := f[0]; {
	case kind == "0" && insert:
		err = s.process.Break(addr)
	case kind == "1" && insert:
		err = w.BreakHard(addr)
	case kind == "0" || kind == "1":
		err = s.process.Unbreak(addr)
	case kind != "2" && kind != "4":
		return ""
	case insert && s.watches[args] == 0 && rsp.Hex(f[2]) > 0:
		s.watches[args], err = w.Watch(addr, rsp.Hex(f[2]), kind == "4")
	case !insert:
		err = w.Unwatch(s.watches[args])
		delete(s.watches, args)
	}
	if err != nil {
		return "E01"
	}
	return "OK"
}

// transfer answers qXfer:OBJECT:read:ANNEX:OFFSET,LENGTH.
func (s *Server) transfer(f []string) string {
	var data []byte
	var err error
	if len(f) != 4 || f[1] != "read" {
		return ""
	}
	switch pid, object := s.general.ID(), f[0]; {
	case object == "features":
		data = describe(s.process.Arch())
	case object == "auxv" && s.rerun != nil:
		data, err = s.rerun.auxv()
	case object == "exec-file" && s.rerun != nil:
		data = []byte(s.rerun.t.Program.Modules()[0].Path)
	case object == "auxv":
		data, err = os.ReadFile(fmt.Sprintf("/proc/%d/auxv", pid))
	case object == "exec-file":
		var path string
		path, err = os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		data = []byte(path)
	case object == "siginfo":
		data = target.SignalOf(s.general).Encode(s.process.Arch())
	default:
		return ""
	}
	if err != nil || data == nil {
		return "E01"
	}
	offset, size, _ := strings.Cut(f[3], ",")
	data = data[min(rsp.Hex(offset), uint64(len(data))):]
	if rsp.Hex(size) < uint64(len(data)) {
		return "m" + rsp.Escape(data[:rsp.Hex(size)])
	}
	return "l" + rsp.Escape(data)
}

// resume carries out the actions of vCont, and returns the stop reply.
func (s *Server) resume(actions []string) string {
	defer s.running.Store(false)
	p, steer := s.process, s.process.(target.Steerer)
	var stepper, alone target.Thread
	done := map[target.Thread]bool{}
	for _, action := range actions {
		what, name, _ := strings.Cut(action, ":")
		threads := p.Threads()
		if t := s.thread(name); t != nil {
			threads = []target.Thread{t}
		}
		for _, t := range threads {
			if done[t] || what == "" {
				continue
			}
			done[t], alone = true, t
			if len(threads) == 1 || t == s.general || len(what) == 1 {
				steer.SetSignal(t, rsp.LinuxSignal(int(rsp.Hex(what[1:]))))
			}
			if stepper == nil && strings.ToLower(what[:1]) == "s" {
				stepper = t
			}
		}
	}
	if len(done) != 1 || len(p.Threads()) == 1 {
		alone = nil
	}
	steer.Alone(alone)
	p.(target.Stepper).StepNext(stepper)
	reply, err := s.nextStop(stepper)
	if s.process != nil {
		p.(target.Stepper).StepNext(nil)
		steer.Alone(nil)
	}
	s.last = s.outcome(reply, err)
	return s.last
}

func (s *Server) nextStop(stepper target.Thread) (string, error) {
	for p := s.process; ; {
		if err := p.Resume(); err != nil {
			return "", err
		}
		stop, err := p.Waiter().Wait([]target.Runner{p})
		if errors.Is(err, target.ErrWoken) {
			if err = p.Halt(); err != nil || len(p.Threads()) > 0 {
				s.general = cmp.Or(s.thread(s.name(s.general)), append(p.Threads(), s.general)[0])
				return s.stopReply(s.general, arch.SIGINT, ""), err
			}
			continue
		} else if err != nil {
			return "", err
		}
		if stop.Kind == target.Signal && stop.Thread != stepper && slices.Contains(s.passed, stop.Signal) { // a step must not end in a handler unannounced
			continue
		}
		if reply := s.describeStop(stop); reply != "" {
			return reply, nil
		}
	}
}

// describeStop returns the reply for a stop, or "" if the client is not to hear of it.
func (s *Server) describeStop(stop target.Stop) string {
	pid, reason := s.process.Pid(), ""
	if stop.Thread != nil {
		s.general = stop.Thread
	}
	switch stop.Kind {
	case target.Exited:
		s.process = nil
		return fmt.Sprintf("W%x;process:%x", stop.Status, pid)
	case target.Killed:
		s.process = nil
		return fmt.Sprintf("X%02x;process:%x", rsp.GDBSignal(stop.Signal), pid)
	case target.Signal:
		return s.stopReply(stop.Thread, stop.Signal, "")
	case target.Trap:
		if stop.Repeat && s.wants("cqct-passes") {
			return ""
		}
		if s.wants("swbreak") {
			reason = "swbreak:;"
		}
	case target.Watched:
		for args, id := range s.watches {
			if f := strings.Split(args, ","); id == stop.ID {
				reason = map[string]string{"2": "watch:", "4": "awatch:"}[f[0]] + f[1] + ";"
			}
		}
	case target.Execed:
		if clear(s.watches); s.wants("exec-events") {
			path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
			reason = fmt.Sprintf("exec:%x;", path)
		}
	case target.Stepped:
	default:
		return ""
	}
	return s.stopReply(stop.Thread, arch.SIGTRAP, reason)
}
