package profile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/accounting"
)

// A sampler reads the kernel's samples as they come, and keeps only a count for each distinct stack.
type sampler struct {
	*recorder
	attr  unix.PerfEventAttr
	cpus  []int
	rings map[int]*ring // by CPU
	fds   []int
	start time.Time
}

func newSampler(command string, o Options, machine bool) (*sampler, error) {
	s := &sampler{recorder: newRecorder(New(command, cmp.Or(o.Event, "cpu")), o, machine), rings: map[int]*ring{}, start: time.Now()}
	s.attr = unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Size: unix.PERF_ATTR_SIZE_VER5, Sample: uint64(cmp.Or(o.Hz, 999)), Clockid: unix.CLOCK_MONOTONIC,
		Sample_type: unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_PERIOD | unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER,
		Bits: unix.PerfBitFreq | unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask | unix.PerfBitSampleIDAll |
			unix.PerfBitUseClockID | unix.PerfBitWatermark | unix.PerfBitExcludeHv | unix.PerfBitExcludeCallchainUser,
		Sample_stack_user: uint32(cmp.Or(o.Stack, MaxStack)) &^ 7}
	s.attr.Sample_regs_user, _, _ = sampledRegisters(false)
	if machine {
		s.attr.Bits |= unix.PerfBitExcludeIdle
	} else {
		s.attr.Bits |= unix.PerfBitInherit | unix.PerfBitExcludeCallchainKernel
	}
	switch i := slices.Index(strings.Fields(Events), s.Profile.Event); {
	case i < 0:
		return nil, fmt.Errorf("there is no event %s; there are %s", s.Profile.Event, strings.ReplaceAll(Events, " ", ", "))
	case i == 1:
		s.attr.Config, s.Unit = unix.PERF_COUNT_SW_PAGE_FAULTS, "count"
	case i > 1: // they are in the kernel's order
		s.attr.Type, s.attr.Config, s.Unit = unix.PERF_TYPE_HARDWARE, uint64(i-2), "count"
	}
	if most, _ := strconv.ParseUint(setting("perf_event_max_sample_rate"), 10, 64); most > 0 && s.attr.Sample > most {
		s.attr.Sample = most
		s.note("the kernel allows only %d samples a second", most)
	}
	online, err := os.ReadFile("/sys/devices/system/cpu/online")
	for part := range strings.SplitSeq(string(online), ",") {
		var first, last int
		_, _ = fmt.Sscanf(part, "%d-%d", &first, &last) // it may be one number
		for cpu := first; cpu <= max(first, last); cpu++ {
			s.cpus = append(s.cpus, cpu)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrForbidden, err)
	}
	return s, nil
}

func setting(name string) string {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	return strings.TrimSpace(string(text))
}

// open samples a thread, or with -1 all. An event that children inherit must be for one CPU.
func (s *sampler) open(tid int) error {
	for _, cpu := range s.cpus {
		size := ringSize(len(s.cpus))
		s.attr.Wakeup = uint32(size / 8)
		fd, err := unix.PerfEventOpen(&s.attr, tid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if errors.Is(err, unix.EACCES) && tid >= 0 && s.attr.Bits&unix.PerfBitExcludeKernel == 0 {
			s.attr.Bits |= unix.PerfBitExcludeKernel
			s.note("what the kernel does for the program is left out, because kernel.perf_event_paranoid is %s", setting("perf_event_paranoid"))
			fd, err = unix.PerfEventOpen(&s.attr, tid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		}
		switch {
		case errors.Is(err, unix.ESRCH): // the thread has gone
			return nil
		case (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP)) && s.Profile.Event != "cpu":
			return fmt.Errorf("this machine has no counter of %s", s.Profile.Event)
		case errors.Is(err, unix.EACCES):
			return fmt.Errorf("%w: %w (kernel.perf_event_paranoid is %s)", ErrForbidden, err, setting("perf_event_paranoid"))
		case err != nil:
			return fmt.Errorf("%w: %w", ErrForbidden, err)
		}
		if s.fds = append(s.fds, fd); s.rings[cpu] != nil {
			err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, s.rings[cpu].fd)
		} else {
			s.rings[cpu], err = mapRing(fd, size)
		}
		if err != nil {
			return fmt.Errorf("%w: there is no locked memory for their buffer: %w", ErrForbidden, err)
		}
	}
	return nil
}

func (s *sampler) close() {
	for _, r := range s.rings {
		r.unmap()
	}
	for _, fd := range s.fds {
		_ = unix.Close(fd)
	}
	s.recorder.close()
}

// collect reads samples until ctx is done, the time is up, or a process exits, unless its id is 0.
func (s *sampler) collect(ctx context.Context, pid int) *Profile {
	var fds []unix.PollFd
	for _, r := range s.rings {
		fds = append(fds, unix.PollFd{Fd: int32(r.fd), Events: unix.POLLIN})
	}
	if fd, err := unix.PidfdOpen(pid, 0); err == nil { // without it an exit is noticed a moment later
		s.fds, fds = append(s.fds, fd), append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	const patience = 50 * time.Millisecond
	for left := cmp.Or(s.Options.Duration, patience); ctx.Err() == nil && left > 0 && (pid == 0 || accounting.Alive(pid)); {
		_, _ = unix.Poll(fds, int(min(left, patience)/time.Millisecond)+1) // a signal only makes it early
		fds = slices.DeleteFunc(fds, func(fd unix.PollFd) bool { return fd.Revents&^unix.POLLIN != 0 })
		if drain(s.rings, s.take); s.Options.Duration > 0 {
			left = s.Options.Duration - time.Since(s.start)
		}
	}
	for _, fd := range s.fds {
		_ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0) // one is no event
	}
	drain(s.rings, s.take)
	s.Profile.Duration = time.Since(s.start)
	for _, r := range s.rings {
		if r.nearlyFull {
			s.note("a buffer was full when sampling ended, so more samples may have been lost than were counted")
		}
	}
	return s.finish()
}

func attach(pid int, o Options) (*sampler, error) {
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	if err != nil || !accounting.Alive(pid) {
		return nil, fmt.Errorf("there is no process %d", pid)
	}
	// A thread inherits the events that its parent has. Of one born while they are being opened, that cannot be told.
	for tries := 8; ; tries-- {
		s, err := newSampler(strings.TrimSpace(string(name)), o, false)
		if err != nil {
			return nil, err
		}
		threads := accounting.Tasks(pid)
		for _, tid := range threads {
			if err := s.open(tid); err != nil {
				s.close()
				return nil, err
			}
		}
		born := slices.DeleteFunc(accounting.Tasks(pid), func(tid int) bool { return slices.Contains(threads, tid) })
		if len(born) > 0 && tries > 1 {
			s.close()
			continue
		} else if len(born) > 0 {
			s.note("threads %v started just as sampling did, and may be left out", born)
		}
		s.process(pid)
		return s, nil
	}
}

// Process samples a running process, with the threads and children that it goes on to start, without ever stopping it.
// It returns what it has when ctx is done, the Duration has passed, or the process exits.
func Process(ctx context.Context, pid int, o Options) (*Profile, error) {
	s, err := attach(pid, o)
	if err != nil {
		return nil, err
	}
	defer s.close()
	return s.collect(ctx, pid), nil
}

// beside samples a process until finish is called.
func beside(pid int, o Options) (finish func() *Profile, _ error) {
	o.Duration = 0
	s, err := attach(pid, o)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan *Profile)
	go func() { done <- s.collect(ctx, 0) }()
	return func() *Profile { cancel(); defer s.close(); return <-done }, nil
}

// Launch is Process for a program, from its first instruction. The program is the profile's Child.
func Launch(ctx context.Context, argv []string, o Options) (*Profile, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s, err := newSampler(filepath.Base(argv[0]), o, false)
	if err != nil {
		return nil, err
	}
	defer s.close()
	s.attr.Bits |= unix.PerfBitDisabled | unix.PerfBitEnableOnExec // so this thread's events count only in its child
	if err := s.open(unix.Gettid()); err != nil {
		return nil, err
	}
	return s.launch(ctx, argv)
}

func (s *sampler) launch(ctx context.Context, argv []string) (*Profile, error) {
	cmd, err := accounting.Start(argv, false)
	if err != nil {
		return nil, err
	}
	p := s.collect(ctx, cmd.Process.Pid)
	p.Child = cmd.Process.Pid
	if status := accounting.Ending(p.Child); status != "" {
		p.note("%s ended with %s", filepath.Base(argv[0]), status)
	}
	return p, cmd.Process.Release()
}

// Machine samples every CPU, the kernel included, while a program runs if argv names one. A stack starts with the name of its process.
func Machine(ctx context.Context, argv []string, o Options) (*Profile, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s, err := newSampler("the whole machine", o, true)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if err := s.open(-1); err != nil {
		return nil, err
	}
	if argv != nil {
		return s.launch(ctx, argv)
	}
	return s.collect(ctx, 0), nil
}
