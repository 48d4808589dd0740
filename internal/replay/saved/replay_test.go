//go:build linux && amd64

package saved_test

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay"
	"github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/testbed"
)

// open returns a run's first process, and where its warnings go.
func open(t *testing.T, data []byte) (*control.Target, *strings.Builder) {
	testbed.Need(t, "ptrace")
	run, err := saved.Read("run.cqr", bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	tracer, warnings := &ptrace.Tracer{}, &strings.Builder{}
	run.Restorer = tracer
	t.Cleanup(func() {
		if err := errors.Join(run.Close(), tracer.Close()); err != nil {
			t.Error(err)
		}
	})
	first, err := replay.Open(run, 0, control.Options{Warn: func(text string) { warnings.WriteString(text + "\n") }})
	if err != nil {
		t.Fatal(err)
	}
	return first, warnings
}

// TestVersion1 replays a file that is written by the rules of that version. Every later release must pass it as it is.
func TestVersion1(t *testing.T) {
	process, warnings := open(t, saved.RuleFile())
	var threads []int
	input := make([]byte, len(saved.RuleInput))
	_, err := process.On(control.Exited, func(control.Event) error {
		for _, thread := range process.Process.Threads() {
			threads = append(threads, thread.ID())
		}
		return process.Read(saved.RuleData, input)
	})
	if err != nil {
		t.Fatal(err)
	}
	end, err := control.Run(process)
	if err != nil || end.Kind != control.Exited || end.Status != saved.RuleStatus || warnings.Len() > 0 {
		t.Fatalf("the program %v: %v %s", end, err, warnings)
	}
	if !slices.Equal(threads, []int{saved.RulePid, saved.RuleThread}) || string(input) != saved.RuleInput || process.Name() != "sum" {
		t.Errorf("%s had threads %v, and read %q", process.Name(), threads, input)
	}
	if back, err := replay.Of(process).Back(); err != nil || back.Kind != control.Began {
		t.Errorf("going back gives %v, %v", back, err)
	}
}

func TestCutShortReplays(t *testing.T) {
	process, warnings := open(t, slices.Concat(saved.RuleParts(true)[:8]...))
	for _, want := range []control.EventKind{control.Stopped, control.Detached} {
		if event, err := control.Run(process); err != nil || event.Kind != want {
			t.Fatalf("the program %v: %v", event, err)
		}
	}
	if text := warnings.String(); !strings.Contains(text, "run.cqr was cut short") || !strings.Contains(text, "ends here, because the file was cut short") {
		t.Errorf("the warnings are %q", text)
	}
}

// TestConfined has a replay really make some calls, as its code would if it got one past ptrace. Each would succeed in a free process.
func TestConfined(t *testing.T) {
	process, _ := open(t, saved.RuleFile())
	replica, self := process.Process.(target.Replica), uint64(os.Getpid())
	if err := replica.Write(saved.RuleData, []byte(t.TempDir()+"\x00")); err != nil {
		t.Fatal(err)
	}
	for name, call := range map[string][]uint64{
		"open":    {unix.SYS_OPEN, saved.RuleData, unix.O_RDONLY},
		"openat":  {unix.SYS_OPENAT, 0, saved.RuleData, unix.O_RDONLY},
		"socket":  {unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_STREAM, 0},
		"kill":    {unix.SYS_KILL, self, 0},
		"tgkill":  {unix.SYS_TGKILL, self, self, 0},
		"pidfd":   {unix.SYS_PIDFD_OPEN, self, 0},
		"chdir":   {unix.SYS_CHDIR, saved.RuleData},
		"clone":   {unix.SYS_CLONE, unix.CLONE_UNTRACED | unix.CLONE_SIGHAND}, // which is invalid, so that a failure here leaves no process
		"madvise": {unix.SYS_MADVISE, saved.RuleData, 4096, unix.MADV_COLD},
		"x32":     {1<<30 | unix.SYS_GETPID},
	} {
		if _, err := replica.Syscall(call[0], call[1:]...); !errors.Is(err, unix.EPERM) {
			t.Errorf("%s gives %v", name, err)
		}
	}
	for fd := range uint64(16) {
		if _, err := replica.Syscall(unix.SYS_CLOSE, fd); !errors.Is(err, unix.EBADF) {
			t.Errorf("descriptor %d is open: %v", fd, err)
		}
	}
}
