package serve

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

// A rerun is a saved run that is being served. It goes both ways, and its program never ends, so that the client can always go back.
type rerun struct {
	*Server
	run       *saved.Run
	t         *control.Target
	recording *replay.Recording

	breakpoints map[uint64]*control.Breakpoint
	watched     map[string]*watch // by the arguments of the packet that set them

	// What has ended the last move, if either has.
	broke bool
	fired *watch
}

type watch struct {
	*control.Watch
	target.Range
	reason string
}

// Replay opens a saved run, to be served: its first process, or the one with an id other than 0.
func (s *Server) Replay(path string, pid int, warn func(string)) error {
	run, err := saved.Open(path)
	if err != nil {
		return err
	}
	run.Restorer = &s.tracer
	t, err := replay.Open(run, pid, control.Options{Warn: warn})
	if err != nil {
		return errors.Join(err, run.Close())
	}
	r := &rerun{Server: s, run: run, t: t, recording: replay.Of(t), breakpoints: map[uint64]*control.Breakpoint{}, watched: map[string]*watch{}}
	r.recording.Linger = true
	s.rerun = r
	s.last, err = r.reply(arch.SIGTRAP, "")
	if err != nil {
		return err
	}
	_, err = t.On(control.Execed, func(control.Event) error {
		t.Stop()
		return nil
	})
	return err
}

var errReadOnly = errors.New("a saved run cannot be changed")

// answer handles the requests that are not as for a live process, and reports whether this is one.
func (r *rerun) answer(packet, name, rest string) (string, bool) {
	switch {
	case name == "vCont":
		return r.move(r.forwards(strings.Split(rest, ";"))), true
	case packet == "bc":
		return r.move(r.back), true
	case packet == "bs":
		return r.move(r.stepBack), true
	case name == "D" || name == "k" || name == "vKill":
		r.process, r.last = nil, ""
		return r.outcome("OK", r.t.Kill()), true
	case packet == "":
		return "", false
	}
	switch packet[0] {
	case 'c', 'C':
		return r.move(r.forwards(nil)), true
	case 's', 'S':
		return r.move(r.forwards([]string{"s:" + r.name(r.general)})), true
	case 'G', 'P', 'M', 'X':
		return r.outcome("", errReadOnly), true
	case 'z', 'Z':
		return r.mark(packet[0] == 'Z', packet[1:]), true
	case 'H':
		if t := r.thread(packet[min(2, len(packet)):]); t != nil {
			r.t.Select(t) // which is the one that steps back
		}
	}
	return "", false
}

// mark sets or removes a breakpoint or a watch.
func (r *rerun) mark(insert bool, args string) string {
	args, _, _ = strings.Cut(args, ";")
	f := append(strings.Split(args, ","), "", "")
	var err error
	switch f[0] {
	case "0", "1":
		err = r.markCode(insert, rsp.Hex(f[1]))
	case "2", "4":
		err = r.markData(insert, args, target.Range{Addr: rsp.Hex(f[1]), Size: rsp.Hex(f[2])}, f[0] == "4")
	default:
		return ""
	}
	if err != nil {
		return "E01"
	}
	return "OK"
}

func (r *rerun) markCode(insert bool, addr uint64) error {
	if old := r.breakpoints[addr]; old != nil {
		delete(r.breakpoints, addr)
		if err := old.Remove(); err != nil {
			return err
		}
	}
	if !insert {
		return nil
	}
	b, err := r.t.At(fmt.Sprintf("%#x", addr), func(*control.Frame) error {
		r.broke = true
		r.t.Stop()
		return nil
	})
	if err == nil {
		r.breakpoints[addr] = b
	}
	return err
}

func (r *rerun) markData(insert bool, key string, at target.Range, reads bool) (err error) {
	if old := r.watched[key]; old != nil {
		delete(r.watched, key)
		if err := old.Remove(); err != nil {
			return err
		}
	}
	if !insert {
		return nil
	}
	w := &watch{Range: at, reason: fmt.Sprintf("watch:%x;", at.Addr)}
	if reads {
		w.reason = "a" + w.reason
	}
	w.Watch, err = r.t.WatchBytes(at, reads, func() {
		r.fired = w
		r.t.Stop()
	})
	if err == nil {
		r.watched[key] = w
	}
	return err
}

// forwards returns the move for the actions of vCont. The threads run as they did, whichever of them the client wants.
func (r *rerun) forwards(actions []string) func() (control.Event, error) {
	for _, action := range actions {
		what, name, _ := strings.Cut(action, ":")
		if !strings.HasPrefix(strings.ToLower(what), "s") {
			continue
		}
		if t := r.thread(name); t != nil {
			r.t.Select(t)
		}
		return r.t.StepInstruction
	}
	return func() (control.Event, error) { return control.Run(r.t) }
}

// back goes to the last hit. Going backwards, gdb expects a watch to stop the program before the access, where the old value is back.
func (r *rerun) back() (control.Event, error) {
	event, err := r.recording.BackIncluding(func(handle func() error) bool {
		r.fired = nil
		return handle() == nil && r.fired != nil
	})
	if err != nil || event.Kind == control.Began || r.fired == nil {
		return event, err
	}
	return r.recording.StepInstructionBack()
}

func (r *rerun) stepBack() (control.Event, error) {
	before := map[*watch][]byte{}
	for _, w := range r.watched {
		before[w] = r.contents(w)
	}
	event, err := r.recording.StepInstructionBack()
	for w, old := range before {
		if !bytes.Equal(old, r.contents(w)) {
			r.fired = w
		}
	}
	return event, err
}

func (r *rerun) contents(w *watch) []byte {
	data := make([]byte, w.Size)
	_ = r.t.Read(w.Addr, data) // what is not mapped counts as zeros
	return data
}

// move makes one, and returns the stop reply.
func (r *rerun) move(do func() (control.Event, error)) string {
	defer r.running.Store(false)
	r.broke, r.fired = false, nil
	execs := r.t.Execs()
	event, err := do()
	signal, reason := arch.SIGTRAP, ""
	switch {
	case errors.Is(err, target.ErrWoken):
		signal = arch.SIGINT
	case err != nil: // the client takes an error for a stop, and must see where that is
		_, _ = r.reply(0, "")
		r.t.Warn(err.Error())
		return r.outcome("", err)
	case event.Kind == control.Began:
		reason = "replaylog:begin;"
	case r.t.Execs() != execs && r.wants("exec-events"):
		reason = fmt.Sprintf("exec:%x;", r.t.Program.Modules()[0].Path)
	case event.Kind == control.Signalled:
		signal = event.Signal
	case r.fired != nil:
		reason = r.fired.reason
	case r.broke && r.wants("swbreak"):
		reason = "swbreak:;"
	case !r.broke && r.recording.Lingering():
		reason = "replaylog:end;"
	}
	reply, err := r.reply(signal, reason)
	r.last = r.outcome(reply, err)
	return r.last
}

// reply shows the server the process that now has the target's place, and returns the reply for a stop of its current thread.
func (r *rerun) reply(signal int, reason string) (string, error) {
	r.process = r.t.Process.(target.Runner)
	thread, err := r.t.Thread()
	if err != nil {
		return "", err
	}
	r.general = thread
	return r.stopReply(thread, signal, reason), nil
}

// auxv returns the auxiliary vector as the kernel gives it.
func (r *rerun) auxv() ([]byte, error) {
	auxv, err := r.process.Auxv()
	var data []byte
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(auxv))) { // AT_NULL is 0, and comes last
		data = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(data, key), auxv[key])
	}
	return data, err
}

// open gives the client the run's own files, and none of this machine's.
func (r *rerun) open(path string) (*servedFile, error) {
	if strings.HasPrefix(path, "/proc/") && strings.HasSuffix(path, "/maps") {
		return r.mappings()
	}
	f, _, err := r.process.Open(path, 0)
	for _, open := range r.run.DebugFiles(filepath.Base(path)) {
		if err != nil {
			f, _, err = open()
		}
	}
	if err != nil {
		return nil, err
	}
	return serveFile(f)
}

func (r *rerun) mappings() (*servedFile, error) {
	mappings, err := r.t.Mappings()
	var text bytes.Buffer
	for _, m := range mappings {
		access := []byte("r--p")
		if m.Write {
			access[1] = 'w'
		}
		if m.Exec {
			access[2] = 'x'
		}
		fmt.Fprintf(&text, "%x-%x %s %08x 00:00 0 %s\n", m.Start, m.End, access, m.Offset, m.Path)
	}
	return &servedFile{ReaderAt: bytes.NewReader(text.Bytes()), mode: 0o444, close: func() error { return nil }}, err
}
