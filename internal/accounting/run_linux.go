package accounting

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func uptime() float64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Linux has that clock
	return float64(now.Nano()) / 1e9
}

// Start launches a program on our streams, without address randomisation. It dies with the calling thread, which must be locked.
func Start(argv []string, traced bool) (*exec.Cmd, error) {
	const query, noRandomize = 0xffffffff, 0x40000
	old, _, _ := unix.RawSyscall(unix.SYS_PERSONALITY, query, 0, 0)
	_, _, _ = unix.RawSyscall(unix.SYS_PERSONALITY, old|noRandomize, 0, 0)
	defer func() { _, _, _ = unix.RawSyscall(unix.SYS_PERSONALITY, old, 0, 0) }()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdin, os.Stdout, os.Stderr, &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL, Ptrace: traced}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot launch %s: %w", argv[0], errors.Unwrap(err))
	}
	return cmd, nil
}

// Ending words the end of a child that has failed, and leaves it to be waited for. It is empty for one that runs, or has succeeded.
func Ending(pid int) string {
	const exited = 1 // CLD_EXITED
	var info unix.Siginfo
	_ = unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) // if that fails there is no news
	status := int((*[8]int32)(unsafe.Pointer(&info))[6])                                 // si_status
	switch {
	case status == 0:
		return ""
	case info.Code == exited:
		return fmt.Sprint("exit status ", status)
	}
	return fmt.Sprint("signal: ", syscall.Signal(status))
}

// A run is a launched program. It is traced only so that each thread, and at last the memory, can be read as it goes.
type run struct {
	sync.Mutex
	*meter
	stops map[int]int64 // of each thread, which are switches that we caused
}

// Run launches a program, and returns what it and the children that it waited for have used.
// It kills it when ctx is done. If it outlasts the early interval, that gets a report of all so far, and the other no more.
func Run(ctx context.Context, argv []string, every, early Interval) (*Report, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	machine, start := readMachine(), uptime()
	cmd, err := Start(argv, true)
	if errors.Is(err, unix.EPERM) {
		cmd, err = Start(argv, false)
	}
	if err != nil {
		return nil, err
	}
	var own unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &own) // the arguments are good
	r := &run{meter: newMeter(cmd.Process.Pid), stops: map[int]int64{}}
	r.born[r.pid] = start
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })() // it may have gone
	nothing := &Report{Machine: machine, IO: &IO{}}
	stop := sync.OnceFunc(r.tell(every, nothing))
	stopEarly := r.tellOnce(early, nothing, stop)
	err = r.follow()
	stopEarly()
	stop()
	report, unread := r.read()
	var status unix.WaitStatus
	var used unix.Rusage
	if _, unreaped := unix.Wait4(r.pid, &status, 0, &used); errors.Join(err, unread, unreaped) != nil {
		return nil, errors.Join(err, unread, unreaped)
	}
	if status.Exited() {
		report.Status = new(status.ExitStatus())
	} else {
		report.Signal, report.KilledBy = unix.SignalName(status.Signal()), status.Signal()
	}
	report.User, report.System = float64(used.Utime.Nano())/1e9, float64(used.Stime.Nano())/1e9
	report.Voluntary, report.Involuntary, report.Machine = used.Nvcsw, used.Nivcsw, report.Machine.since(machine)
	for i, t := range report.Threads {
		report.Threads[i].Voluntary, report.Voluntary = max(0, t.Voluntary-r.stops[t.ID]), max(0, report.Voluntary-r.stops[t.ID])
	}
	if used.Maxrss > own.Maxrss { // up to there it is the size of the copy of us that made the exec
		report.PeakResident = new(used.Maxrss << 10)
	}
	return report.settle(), nil
}

// tell gives the interval's reports until stop is called.
func (r *run) tell(every Interval, told *Report) (stop func()) {
	if every.Length == 0 {
		return func() {}
	}
	ticker, done := time.NewTicker(every.Length), make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				r.Lock()
				now, err := r.read()
				if r.Unlock(); err == nil {
					every.Report(now.Since(told))
					told = now
				}
			}
		}
	}()
	return func() { ticker.Stop(); done <- struct{}{} }
}

// tellOnce calls first, and gives the interval one report, unless stop is called before that is due.
func (r *run) tellOnce(after Interval, since *Report, first func()) (stop func()) {
	if after.Length == 0 {
		return func() {}
	}
	told := make(chan struct{})
	timer := time.AfterFunc(after.Length, func() {
		defer close(told)
		first()
		r.Lock()
		now, err := r.read()
		r.Unlock()
		if err == nil {
			after.Report(now.Since(since))
		}
	})
	return func() {
		if !timer.Stop() {
			<-told
		}
	}
}

// follow returns when the program has exited, and leaves it to be waited for.
func (r *run) follow() error {
	for {
		var info unix.Siginfo
		const flags = unix.WALL | unix.WNOTHREAD
		if err := unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOWAIT|flags, nil); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		const trapped = 4                                 // CLD_TRAPPED
		tid := int((*[8]int32)(unsafe.Pointer(&info))[4]) // si_pid
		if tid == r.pid && info.Code != trapped {
			return nil
		}
		var status unix.WaitStatus
		if _, err := unix.Wait4(tid, &status, flags, nil); err == nil && status.Stopped() {
			r.resume(tid, status)
		}
	}
}

// resume lets a stopped thread go on. A new program that will look for leaks goes on untraced, since it does that by ptrace.
func (r *run) resume(tid int, status unix.WaitStatus) {
	signal := r.stopped(tid, status)
	fresh := tid == r.pid && r.stops[tid] == 1 || status>>16 == unix.PTRACE_EVENT_EXEC
	if fresh && checksLeaks(tid) {
		_ = unix.PtraceDetach(tid) // it may have been killed
		return
	}
	_ = unix.PtraceCont(tid, signal)
}

func checksLeaks(pid int) bool {
	f, err := elf.Open(fmt.Sprintf("/proc/%d/exe", pid))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	section := f.Section(".dynstr")
	if section == nil {
		return false
	}
	names, _ := section.Data() // what cannot be read names nothing
	return slices.ContainsFunc([]string{"__asan_init", "__lsan_init", "liblsan.so"}, func(name string) bool { return bytes.Contains(names, []byte(name)) })
}

// stopped takes note of a stop, and returns the signal with which the thread goes on.
func (r *run) stopped(tid int, status unix.WaitStatus) int {
	r.Lock()
	defer r.Unlock()
	r.stops[tid]++
	switch event := int(status >> 16); {
	case r.stops[tid] == 1 && event == 0 && tid == r.pid:
		_ = unix.PtraceSetOptions(tid, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACEEXIT|unix.PTRACE_O_TRACEEXEC) // it may have been killed
	case r.stops[tid] == 1 && event == 0:
		if r.readThread(tid); r.threads[tid].Waiting != nil { // it has not slept yet
			r.born[tid] = uptime() - r.threads[tid].Running - *r.threads[tid].Waiting
		}
	case event == unix.PTRACE_EVENT_EXIT:
		r.readThread(tid)
		r.ended[tid] = true
	case event == unix.PTRACE_EVENT_EXEC:
		delete(r.ended, tid) // another thread may have taken the first one's id
	case event == 0:
		return int(status.StopSignal())
	}
	return 0
}
