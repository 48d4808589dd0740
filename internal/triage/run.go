package triage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// An Ending is how a program went before it could be looked at.
type Ending struct {
	control.Event
	panics panics
}

// Run runs a program until it is about to die, has deadlocked, is woken by someone
// else, or has had its time, if that is not 0. It returns the ending if the program is gone.
func Run(t *control.Target, limit time.Duration) (_ *Ending, err error) {
	var seen panics
	err = catchPanics(t, &seen)
	defer func() {
		for _, b := range seen.traps {
			if t.Ended() == nil {
				err = errors.Join(err, b.Remove())
			}
		}
	}()
	if err != nil {
		return nil, err
	}
	var suspicious atomic.Bool
	done := make(chan struct{})
	defer close(done)
	go watch(t.Process.Pid(), t.Program.Arch, done, func() {
		suspicious.Store(true)
		t.Wake()
	})
	deadline := time.Now().Add(limit)
	if limit > 0 {
		defer time.AfterFunc(limit, t.Wake).Stop()
	}
	for {
		_, err := control.Run(t)
		if t.Ended() != nil {
			return &Ending{*t.Ended(), seen}, err
		} else if !errors.Is(err, target.ErrWoken) {
			return nil, err
		}
		if !suspicious.Swap(false) || limit > 0 && time.Now().After(deadline) {
			return nil, nil
		}
		if c, err := Examine(t); err == nil && c.Cause == Deadlock {
			return nil, nil
		}
	}
}

// watch calls wake when a process's threads have settled into new waits for locks.
// It only reads /proc, since stopping a program makes some system calls fail.
func watch(pid int, a *arch.Arch, done <-chan struct{}, wake func()) {
	var last, reported string
	for tick := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-done:
			return
		case <-tick:
		}
		now := sleepers(pid, a)
		if now != "" && now == last && now != reported {
			reported = now
			wake()
		}
		last = now
	}
}

// sleepers lists the threads that are in futex, or returns "" if none seems to wait for a lock.
// Stopping QEMU cuts a sleep short, so a program under it is left alone until all its threads wait.
func sleepers(pid int, a *arch.Arch) string {
	emulated, contended := a.Link != 0, uint64(2)
	if a.ABI.Big {
		contended <<= 24
	}
	if emulated {
		a = arch.AMD64
	}
	var list strings.Builder
	tasks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", pid))
	locking := false
	for _, task := range tasks {
		text, _ := os.ReadFile(task) // the thread may have gone
		var number int
		var addr, operation, expected uint64
		if n, _ := fmt.Sscanf(string(text), "%d %v %v %v", &number, &addr, &operation, &expected); n == 4 && isFutex(a, number) {
			operation &= futexOperation
			locking = locking || operation == futexLockPI || operation == futexLockPI2 || expected == contended || expected == 3 || int32(expected) < -1
			fmt.Fprintln(&list, task, addr)
		} else if emulated {
			return ""
		}
	}
	if !locking {
		return ""
	}
	return fmt.Sprint(len(tasks), list.String())
}
