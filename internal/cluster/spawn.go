package cluster

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// SelfIsAgent is set by a binary that serves as an agent when it is started with that word. No other is ever started.
var SelfIsAgent bool

// A self is this binary, with a name for it that no other build has.
type self struct {
	path, name string
	size       int64
}

var findSelf = sync.OnceValues(func() (s self, err error) {
	if s.path, err = os.Executable(); err != nil {
		return s, err
	}
	info, err := os.Stat(s.path)
	if err != nil {
		return s, err
	}
	id := fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	if f, err := elf.Open(s.path); err == nil {
		if note := f.Section(".note.go.buildid"); note != nil {
			data, _ := note.Data() // its size and time will do otherwise
			id = cmp.Or(string(data), id)
		}
		_ = f.Close() // it was only read
	}
	s.name, s.size = fmt.Sprintf("%.8x", sha256.Sum256([]byte(id))), info.Size()
	return s, nil
})

// bootstrap is the shell script that runs this binary on another node, having first asked for a copy if that has none.
// Nothing in it comes from outside.
func (s self) bootstrap(args string) string {
	return fmt.Sprintf(`d=${XDG_CACHE_HOME:-$HOME/.cache}/cqct/agent-%s; f=$d/cqct; `+
		`if [ ! -x "$f" ]; then mkdir -p "$d" && t=$(mktemp "$d/new-XXXXXX") || exit; echo cqct-missing; head -c %d > "$t"; `+
		`[ $(wc -c < "$t") = %[2]d ] && chmod 700 "$t" && mv "$t" "$f" || { rm -f "$t"; exit 1; }; fi; echo cqct-ready; exec "$f" %s`, s.name, s.size, args)
}

// command returns one that runs cqct with some arguments of ours on a host.
func (j *Job) command(host, args string) (*exec.Cmd, error) {
	s, err := findSelf()
	var argv []string
	switch via := os.Getenv("CQCT_AGENT"); {
	case !SelfIsAgent:
		return nil, errors.New("a program that embeds cqct cannot be a job's agent; use the cqct command")
	case err != nil:
		return nil, err
	case strings.HasPrefix(host, "-"):
		return nil, fmt.Errorf("%q is not the name of a host", host)
	case host == "" && via != "srun":
		argv = append([]string{s.path}, strings.Fields(args)...)
	case j.plan.Slurm != "" && via != "ssh":
		if host == "" {
			host, _ = os.Hostname()
		}
		argv = []string{"srun", "--jobid=" + j.plan.Slurm, "--overlap", "--nodes=1", "--ntasks=1", "--nodelist=" + host, "--mpi=none", "--job-name=" + agentName, "--quiet",
			"sh", "-c", s.bootstrap(args)}
	default:
		argv = append(strings.Fields(cmp.Or(os.Getenv("CQCT_SSH"), "ssh -o BatchMode=yes")), "--", host, "sh -c '"+s.bootstrap(args)+"'")
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for us, and we then let go in good order
	return cmd, nil
}

// A link is the standard streams of cqct on some node.
type link struct {
	*bufio.Reader
	io.WriteCloser
	cmd    *exec.Cmd
	said   tail
	exited chan struct{}
}

// A tail keeps the end of what is written to it.
type tail struct {
	sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.Lock()
	defer t.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(len(t.text)-300, 0):]
	return len(p), nil
}

func (t *tail) String() string {
	t.Lock()
	defer t.Unlock()
	return strings.Join(strings.Fields(string(t.text)), " ")
}

// spawn starts cqct on a host. Call ready before anything else.
func (j *Job) spawn(host, args string) (*link, error) {
	cmd, err := j.command(host, args)
	if err != nil {
		return nil, err
	}
	l := &link{cmd: cmd, exited: make(chan struct{})}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay, l.Reader = w, &l.said, time.Second, bufio.NewReader(r)
	if l.WriteCloser, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err = errors.Join(err, w.Close()); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	go func() {
		_ = cmd.Wait() // the end of its output tells of it
		close(l.exited)
	}()
	return l, nil
}

// ready sees the bootstrap through, past whatever the login prints.
func (l *link) ready() error {
	s, _ := findSelf() // it has been found
	for l.cmd.Path != s.path {
		line, err := l.ReadString('\n')
		switch line = strings.TrimSpace(line); {
		case err != nil:
			return err
		case line == "cqct-ready":
			return nil
		case line == "cqct-missing":
			f, err := os.Open(s.path)
			if err != nil {
				return err
			}
			_, err = io.Copy(l.WriteCloser, f)
			if err = errors.Join(err, f.Close()); err != nil {
				return err
			}
		}
	}
	return nil
}

// hangUp ends its input, upon which it lets its ranks go. If it lingers, it is told to end.
func (l *link) hangUp(patience time.Duration) {
	_ = l.Close() // it may have gone
	select {
	case <-l.exited:
	case <-time.After(patience):
		_ = l.cmd.Process.Signal(syscall.SIGTERM)
		_ = l.cmd.Process.Signal(syscall.SIGCONT)
	}
}
