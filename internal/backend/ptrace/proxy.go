//go:build linux && amd64

package ptrace

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A thread that has run into a trap of ours, and whose stop we have not yet waited for, takes its SIGTRAP when we die.
// Nobody else can wait for it, and a handler would not do, since the kernel resets that of a signal which is blocked.
// The signal has to be ignored from after our death, by a task that shares the program's handlers and is not held by us.
//
// The proxy is that task. It is a process that shares the program's memory and handlers and nothing else,
// and stays stopped, in a session of its own. The guardian makes system calls through it.

const proxyName = "ptrace-proxy"

// mustNotTrap reports whether a SIGTRAP would be the end of the program, were we to die at that moment.
func (p *process) mustNotTrap() bool {
	return p.isProxy || p.journal.mirror != nil && len(p.journal.of(proxyProcess)) == 0
}

// awaitsProxy reports whether the process is to stop at the first point from which it can make one, as at the end of an exec.
func (p *process) awaitsProxy() bool { return p.journal.mirror != nil && !p.proxyTried }

// provideProxy is called before a halted process runs. One that can have none, such as a confined one, goes without.
func (p *process) provideProxy() {
	if !p.awaitsProxy() || !p.halted {
		return
	}
	if i := slices.IndexFunc(p.threads, (*thread).canCall); i >= 0 {
		p.proxyTried = true
		_ = p.threads[i].makeProxy()
	}
}

func (t *thread) makeProxy() error {
	if t.foundsNamespace() {
		return errors.ErrUnsupported
	}
	proxy, err := t.orphan(unix.CLONE_VM | unix.CLONE_SIGHAND)
	if proxy == nil {
		return err
	}
	if err == nil {
		err = proxy.threads[0].retire()
	}
	if err != nil {
		return errors.Join(err, proxy.Close())
	}
	t.process.journal.enter(change{kind: proxyProcess, words: []uint64{uint64(proxy.pid), statField(proxy.pid, statStartTime)}})
	err = proxy.threads[0].detach()
	proxy.end("is a proxy")
	return errors.Join(err, proxy.Close())
}

// adoptProxy returns the process of a stopped child that shares the thread's memory.
func (t *thread) adoptProxy(tid int) (*process, error) {
	child := t.process.tracer.newProcess(tid)
	child.isProxy, child.syscallAt = true, t.process.syscallAt
	child.addThread(tid).where = atInterrupt
	return child, child.load()
}

// retire makes a proxy ready to be let go. It will stop at once, and exit if anybody continues it.
func (t *thread) retire() error {
	p := t.process
	p.closeFiles()
	if _, err := t.syscall(unix.SYS_SETSID); err != nil { // a stopped member would bring SIGHUP on the program's group
		return err
	}
	_ = t.withStack([]byte(proxyName+"\x00"), func(addr uint64) error { // the name is only for ps
		_, err := t.syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, addr)
		return err
	})
	if err := t.loadCall(p.syscallAt, unix.SYS_EXIT, []uint64{0}); err != nil {
		return err
	}
	if err := t.setMask(math.MaxUint64); err != nil {
		return err
	}
	return unix.Kill(p.pid, unix.SIGSTOP)
}

// proxyOf returns the id of the process that an entry names, or 0 if that has gone.
func proxyOf(c *change) int {
	if c == nil || statField(int(c.words[0]), statStartTime) != c.words[1] {
		return 0
	}
	return int(c.words[0])
}

// endProxy kills it. It is an orphan, and so the child of init or a subreaper, which may be us or the program.
func (p *process) endProxy(c *change) {
	pid := proxyOf(c)
	if pid == 0 {
		return
	}
	text := statusText(pid)
	_ = unix.Kill(pid, unix.SIGKILL) // it may have been killed with the program
	_, _ = waitFor(pid, 0)           // it is seldom ours
	i := slices.IndexFunc(p.threads, (*thread).canCall)
	if i >= 0 && target.StatusField(text, "PPid") == strconv.Itoa(p.pid) {
		ids := strings.Fields(target.StatusField(text, "NSpid"))
		id, _ := strconv.ParseUint(ids[len(ids)-1], 10, 32)
		_, _ = p.threads[i].syscallBy(quietly, unix.SYS_WAIT4, id, 0, unix.WALL, 0) // otherwise the program reaps it, as any orphan
	}
}
