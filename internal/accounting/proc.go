package accounting

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/target"
)

// tick is the unit of the times in /proc, in seconds.
const tick = 0.01

// Fields of /proc/PID/stat, counted from the one after the name. Each total is followed by that of the children that were waited for.
const statState, statParent, statMinor, statMajor, statUser, statSystem, statStart = 0, 1, 7, 9, 11, 12, 19

// text returns a file under /proc, or "" if its task has gone.
func text(format string, args ...any) string {
	data, _ := os.ReadFile("/proc/" + fmt.Sprintf(format, args...))
	return string(data)
}

func number(s string) int64 {
	n, _ := strconv.ParseInt(strings.Trim(s, " kB"), 10, 64)
	return n
}

// parseStat returns nil fields for a task that has gone.
func parseStat(stat string) (name string, fields []string) {
	open, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	if fields = strings.Fields(stat[end+1:]); open < 0 || len(fields) <= statStart {
		return "", nil
	}
	return stat[open+1 : end], fields
}

// Parent returns that of a process, if it is Alive.
func Parent(pid int) (parent int, alive bool) {
	_, f := parseStat(text("%d/stat", pid))
	if f == nil || f[statState] == "Z" && number(target.StatusField(text("%d/status", pid), "Threads")) <= 1 {
		return 0, false
	}
	return int(number(f[statParent])), true
}

// Alive reports whether any thread of a process has yet to exit.
func Alive(pid int) bool {
	_, alive := Parent(pid)
	return alive
}

// Running reports whether a thread is on a CPU or waiting for one, and how long it has run.
func Running(tid int) (runnable bool, ran time.Duration) {
	_, f := parseStat(text("%d/task/%[1]d/stat", tid))
	if f == nil {
		return false, 0
	}
	if times := strings.Fields(text("%d/task/%[1]d/schedstat", tid)); len(times) > 0 {
		return f[statState] == "R", time.Duration(number(times[0]))
	}
	return f[statState] == "R", time.Duration(number(f[statUser])+number(f[statSystem])) * 10 * time.Millisecond
}

// Tasks returns the ids of a process's threads.
func Tasks(pid int) (tids []int) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, e := range entries {
		tids = append(tids, int(number(e.Name())))
	}
	return tids
}

func readMachine() (m Machine) {
	for line := range strings.Lines(text("stat")) {
		const idle, iowait, guest = 4, 5, 9 // a guest's time is in the user's already
		if f := strings.Fields(line); strings.HasPrefix(line, "cpu ") {
			for _, field := range f[1:guest] {
				m.all += number(field)
			}
			m.busy = m.all - number(f[idle]) - number(f[iowait])
		} else if strings.HasPrefix(line, "cpu") {
			m.CPUs++
		}
	}
	_, _ = fmt.Sscan(text("loadavg"), &m.RunQueue) // it is there if stat is
	return m.since(Machine{})
}

// A meter reads one process again and again, and remembers the threads that have ended.
type meter struct {
	pid     int
	born    map[int]float64 // on the clock since boot, where it is known better than to a tick
	threads map[int]Thread
	ended   map[int]bool
	memory  string // the last status that told of it
}

func newMeter(pid int) *meter {
	return &meter{pid: pid, born: map[int]float64{}, threads: map[int]Thread{}, ended: map[int]bool{}}
}

func (m *meter) age(tid int, stat []string) float64 {
	if born, ok := m.born[tid]; ok {
		return uptime() - born
	}
	return uptime() - float64(number(stat[statStart]))*tick
}

func (m *meter) readThread(tid int) {
	name, stat := parseStat(text("%d/task/%d/stat", m.pid, tid))
	times, status := strings.Fields(text("%d/task/%d/schedstat", m.pid, tid)), text("%d/task/%d/status", m.pid, tid)
	if stat == nil || status == "" || m.ended[tid] {
		return
	}
	t := Thread{ID: tid, Name: name, Elapsed: m.age(tid, stat), Running: float64(number(stat[statUser])+number(stat[statSystem])) * tick,
		Voluntary: number(target.StatusField(status, "voluntary_ctxt_switches")), Involuntary: number(target.StatusField(status, "nonvoluntary_ctxt_switches"))}
	if len(times) > 2 && times[2] != "0" {
		t.Running, t.Waiting = float64(number(times[0]))/1e9, new(float64(number(times[1]))/1e9)
	}
	if m.threads[tid] = t; target.StatusField(status, "VmRSS") != "" {
		m.memory = status
	}
}

func (m *meter) read() (*Report, error) {
	for _, tid := range Tasks(m.pid) {
		m.readThread(tid)
	}
	name, stat := parseStat(text("%d/stat", m.pid))
	if stat == nil {
		return nil, fmt.Errorf("there is no process %d in /proc", m.pid)
	}
	both := func(i, children int) int64 { return number(stat[i]) + number(stat[i+children]) }
	r := &Report{Pid: m.pid, Command: name, Elapsed: m.age(m.pid, stat), User: float64(both(statUser, 2)) * tick, System: float64(both(statSystem, 2)) * tick,
		MinorFaults: both(statMinor, 1), MajorFaults: both(statMajor, 1), Machine: readMachine(), Threads: []Thread{}}
	if kb := func(key string) int64 { return number(target.StatusField(m.memory, key)) << 10 }; m.memory != "" {
		r.Resident, r.PeakResident, r.Virtual, r.Shared = new(kb("VmRSS")), new(kb("VmHWM")), new(kb("VmSize")), new(kb("RssFile")+kb("RssShmem"))
	} else {
		r.Notes = append(r.Notes, "its memory is unknown: it had none by the time it was looked at")
	}
	if io := text("%d/io", m.pid); io != "" {
		field := func(key string) int64 { return number(target.StatusField("\n"+strings.ReplaceAll(io, " ", "\t"), key)) }
		r.IO = &IO{field("rchar"), field("wchar"), field("read_bytes"), field("write_bytes")}
	} else {
		r.Notes = append(r.Notes, "its I/O is unknown: the process is another user's, or the kernel keeps no account")
	}
	for _, tid := range slices.Sorted(maps.Keys(m.threads)) {
		t := m.threads[tid]
		r.Threads, r.Voluntary, r.Involuntary = append(r.Threads, t), r.Voluntary+t.Voluntary, r.Involuntary+t.Involuntary
	}
	if slices.ContainsFunc(r.Threads, func(t Thread) bool { return t.Waiting == nil }) {
		r.Notes = append(r.Notes, "waiting cannot be told from sleeping where the kernel has no schedstat for a thread")
	}
	return r.settle(), nil
}

// Of returns what a process has used since it started. The machine's utilisation is that since boot.
func Of(pid int) (*Report, error) { return newMeter(pid).read() }

// An Interval asks for a report on each stretch of time. The zero Interval asks for none.
type Interval struct {
	Length time.Duration
	Report func(*Report)
}

// Watch returns what a process uses from now on, for as long as d or until it exits or ctx is done. A d of 0 sets no limit.
func Watch(ctx context.Context, pid int, d time.Duration, every Interval) (*Report, error) {
	if d > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, d)
		defer cancel()
	}
	m := newMeter(pid)
	first, err := m.read()
	if err != nil {
		return nil, err
	}
	const often = 50 * time.Millisecond // a process that is not our child leaves nothing to read
	last, told, due := first, first, time.Now().Add(every.Length)
	for ctx.Err() == nil && Alive(pid) {
		pause := max(often, time.Duration(len(last.Threads))*time.Millisecond)
		if every.Length > 0 {
			pause = min(pause, time.Until(due))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		if now, _ := m.read(); now != nil {
			last = now
		}
		if every.Length > 0 && !time.Now().Before(due) && last != told {
			every.Report(last.Since(told))
			told, due = last, due.Add(every.Length)
		}
	}
	r := last.Since(first)
	if !Alive(pid) {
		r.Notes = append(r.Notes, "the process has exited; these are the figures at the last look")
	}
	return r, nil
}

// Started returns when a process started, or the zero time if that is not known.
func Started(pid int) time.Time {
	_, stat := parseStat(text("%d/stat", pid))
	if stat == nil {
		return time.Time{}
	}
	age := uptime() - float64(number(stat[statStart]))*tick
	return time.Now().Add(-time.Duration(age * float64(time.Second)))
}
