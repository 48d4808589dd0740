//go:build linux && amd64

package ptrace

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// AttachChildren implements target.Parent.
func (p *process) AttachChildren() (children []target.Runner, err error) {
	for _, pid := range p.untracedChildren() {
		child, refused := p.tracer.Attach(pid)
		switch {
		case refused == nil:
			children = append(children, child)
		case errors.Is(refused, target.ErrWoken):
			return children, refused
		case statusText(pid) != "" && !zombie(pid):
			err = errors.Join(err, refused)
		}
	}
	return children, err
}

// untracedChildren leaves out cqct itself, and the children that run in the process's own memory.
func (p *process) untracedChildren() (pids []int) {
	entries, _ := os.ReadDir("/proc") // without it there would be no process
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil || pid == os.Getpid() || p.tracer.threads[pid] != nil || status(pid, "PPid") != strconv.Itoa(p.pid) {
			continue
		}
		if len(p.threads) > 0 && !p.threads[0].sharesMemory(pid, unix.PTRACE_EVENT_FORK) {
			pids = append(pids, pid)
		}
	}
	return pids
}
