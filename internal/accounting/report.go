// Package accounting accounts for what a process has used: time, memory, faults, switches and I/O.
package accounting

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/show"
)

// A Report is plain data. Times are in seconds and sizes in bytes; a nil figure could not be known, and Notes says why.
type Report struct {
	Pid     int    `json:"pid"`
	Command string `json:"command"`
	Status  *int   `json:"status,omitempty"` // of a launched program that has exited
	Signal  string `json:"signal,omitempty"` // that killed it

	KilledBy syscall.Signal `json:"-"` // the same

	Elapsed     float64 `json:"elapsed"`
	User        float64 `json:"user"`
	System      float64 `json:"system"`
	Utilisation float64 `json:"utilisation"` // 1 is one CPU

	Resident     *int64 `json:"resident"`
	PeakResident *int64 `json:"peak_resident"`
	Virtual      *int64 `json:"virtual"`
	Shared       *int64 `json:"shared"`

	MinorFaults int64 `json:"minor_faults"`
	MajorFaults int64 `json:"major_faults"`
	Voluntary   int64 `json:"voluntary_switches"`
	Involuntary int64 `json:"involuntary_switches"`

	IO      *IO      `json:"io"`
	Threads []Thread `json:"threads"`
	Machine Machine  `json:"machine"`
	Notes   []string `json:"notes,omitempty"`
}

// IO is the bytes that went through system calls, and those that came from or were bound for storage.
type IO struct {
	Read           int64 `json:"read"`
	Written        int64 `json:"written"`
	StorageRead    int64 `json:"storage_read"`
	StorageWritten int64 `json:"storage_written"`
}

// A Thread says how one thread's life divided.
type Thread struct {
	ID          int      `json:"id"`
	Name        string   `json:"name"`
	Elapsed     float64  `json:"elapsed"`
	Running     float64  `json:"running"`
	Waiting     *float64 `json:"waiting"` // for a CPU
	Sleeping    *float64 `json:"sleeping"`
	Voluntary   int64    `json:"voluntary_switches"`
	Involuntary int64    `json:"involuntary_switches"`
}

// A Machine is the state of the whole host over the same time.
type Machine struct {
	CPUs        int      `json:"cpus"`
	Utilisation *float64 `json:"utilisation"` // 1 is all of them; nil within one tick of the clock
	RunQueue    float64  `json:"run_queue"`   // the kernel's moving average over a minute

	busy, all int64
}

func (m Machine) since(old Machine) Machine {
	if m.Utilisation = nil; m.all > old.all {
		m.Utilisation = new(float64(m.busy-old.busy) / float64(m.all-old.all))
	}
	return m
}

// settle works out the figures that follow from the others.
func (r *Report) settle() *Report {
	if r.Elapsed > 0 {
		r.Utilisation = (r.User + r.System) / r.Elapsed
	}
	for i, t := range r.Threads {
		if t.Waiting != nil {
			r.Threads[i].Sleeping = new(max(0, t.Elapsed-t.Running-*t.Waiting))
		}
	}
	return r
}

// Since returns what was used between an earlier report and r. Sizes of memory are r's own.
func (r *Report) Since(old *Report) *Report {
	d := *r
	d.Elapsed, d.User, d.System = r.Elapsed-old.Elapsed, max(0, r.User-old.User), max(0, r.System-old.System)
	d.MinorFaults, d.MajorFaults = r.MinorFaults-old.MinorFaults, r.MajorFaults-old.MajorFaults
	d.Machine, d.Threads, d.Voluntary, d.Involuntary = r.Machine.since(old.Machine), []Thread{}, 0, 0
	if a, b := r.IO, old.IO; a != nil && b != nil {
		d.IO = &IO{a.Read - b.Read, a.Written - b.Written, a.StorageRead - b.StorageRead, a.StorageWritten - b.StorageWritten}
	}
	before := map[int]Thread{}
	for _, t := range old.Threads {
		before[t.ID] = t
	}
	for _, t := range r.Threads {
		o, seen := before[t.ID]
		if seen && t.Elapsed == o.Elapsed { // it had ended already
			continue
		}
		t.Elapsed, t.Running, t.Voluntary, t.Involuntary = t.Elapsed-o.Elapsed, t.Running-o.Running, t.Voluntary-o.Voluntary, t.Involuntary-o.Involuntary
		if t.Waiting != nil && o.Waiting != nil {
			t.Waiting = new(*t.Waiting - *o.Waiting)
		}
		d.Threads, d.Voluntary, d.Involuntary = append(d.Threads, t), d.Voluntary+t.Voluntary, d.Involuntary+t.Involuntary
	}
	return d.settle()
}

// Sum returns the total of processes that ran side by side. It has no threads and no machine, and sums can be summed again.
func Sum(reports ...*Report) *Report {
	s := &Report{Resident: new(int64), PeakResident: new(int64), Virtual: new(int64), Shared: new(int64), IO: &IO{}, Threads: []Thread{}}
	add := func(a, b *int64) *int64 {
		if a == nil || b == nil {
			return nil
		}
		return new(*a + *b)
	}
	for _, r := range reports {
		s.Command, s.Elapsed, s.User, s.System = r.Command, max(s.Elapsed, r.Elapsed), s.User+r.User, s.System+r.System
		s.Resident, s.PeakResident = add(s.Resident, r.Resident), add(s.PeakResident, r.PeakResident)
		s.Virtual, s.Shared = add(s.Virtual, r.Virtual), add(s.Shared, r.Shared)
		s.MinorFaults, s.MajorFaults = s.MinorFaults+r.MinorFaults, s.MajorFaults+r.MajorFaults
		s.Voluntary, s.Involuntary = s.Voluntary+r.Voluntary, s.Involuntary+r.Involuntary
		if a, b := s.IO, r.IO; a != nil && b != nil {
			s.IO = &IO{a.Read + b.Read, a.Written + b.Written, a.StorageRead + b.StorageRead, a.StorageWritten + b.StorageWritten}
		} else {
			s.IO = nil
		}
		s.Notes = slices.Compact(slices.Sorted(slices.Values(append(s.Notes, r.Notes...))))
	}
	return s.settle()
}

func size(n *int64) string {
	if n == nil {
		return "?"
	}
	v, unit := float64(*n), 0
	for ; v >= 1024 && unit < 4; unit++ {
		v /= 1024
	}
	return fmt.Sprintf("%.*f %s", min(unit, 1), v, []string{"B", "KiB", "MiB", "GiB", "TiB"}[unit])
}

func figure(format string, v *float64, scale float64) string {
	if v == nil {
		return "?"
	}
	return fmt.Sprintf(format, *v*scale)
}

func (r *Report) String() string {
	var b strings.Builder
	if b.WriteString(show.Safe(r.Command)); r.Pid != 0 { // a sum has none
		fmt.Fprintf(&b, ", process %d", r.Pid)
	}
	if r.Status != nil {
		fmt.Fprintf(&b, ", exited with status %d", *r.Status)
	} else if r.Signal != "" {
		b.WriteString(", was killed by " + r.Signal)
	}
	fmt.Fprintf(&b, "\ntime      %.3f s elapsed, %.3f s user, %.3f s system, %.0f%% of a CPU\n", r.Elapsed, r.User, r.System, 100*r.Utilisation)
	fmt.Fprintf(&b, "memory    %s resident (peak %s), %s virtual, %s shared\n", size(r.Resident), size(r.PeakResident), size(r.Virtual), size(r.Shared))
	fmt.Fprintf(&b, "faults    %d minor, %d major\nswitches  %d voluntary, %d involuntary\n", r.MinorFaults, r.MajorFaults, r.Voluntary, r.Involuntary)
	if io := r.IO; io != nil {
		fmt.Fprintf(&b, "I/O       %s read (%s from storage), %s written (%s to storage)\n", size(&io.Read), size(&io.StorageRead), size(&io.Written), size(&io.StorageWritten))
	}
	if m := r.Machine; m.CPUs > 0 {
		fmt.Fprintf(&b, "machine   %s of %d CPUs busy, run queue %.2f\n", figure("%.0f%%", m.Utilisation, 100), m.CPUs, m.RunQueue)
	}
	if len(r.Threads) > 0 {
		fmt.Fprintf(&b, "\n%8s %10s %10s %10s  name\n", "thread", "running", "waiting", "sleeping")
	}
	for _, t := range r.Threads {
		fmt.Fprintf(&b, "%8d %8.3f s %10s %10s  %s\n", t.ID, t.Running, figure("%.3f s", t.Waiting, 1), figure("%.3f s", t.Sleeping, 1), show.Safe(t.Name))
	}
	for _, note := range r.Notes {
		b.WriteString("note: " + note + "\n")
	}
	return b.String()
}

const rowFormat = "%6s %6s %6s %6s %10s %10s %10s %8s %6s %8s %10s %10s %7s %5s\n"

// Heading returns the line above Rows.
func Heading() string {
	return fmt.Sprintf(rowFormat, "user", "system", "wait", "tasks", "resident", "virtual", "shared", "minor", "major", "switches", "read", "written", "machine", "queue")
}

// Row returns the report on an interval as one line.
func (r *Report) Row() string {
	waiting, read, written := new(0.0), "?", "?"
	for _, t := range r.Threads {
		if t.Waiting == nil {
			waiting = nil
			break
		}
		*waiting += *t.Waiting
	}
	if r.IO != nil {
		read, written = size(&r.IO.Read), size(&r.IO.Written)
	}
	share := func(v *float64) string { return figure("%.0f%%", v, 100/r.Elapsed) }
	return fmt.Sprintf(rowFormat, share(&r.User), share(&r.System), share(waiting), fmt.Sprint(len(r.Threads)), size(r.Resident), size(r.Virtual), size(r.Shared),
		fmt.Sprint(r.MinorFaults), fmt.Sprint(r.MajorFaults), fmt.Sprint(r.Voluntary+r.Involuntary), read, written,
		figure("%.0f%%", r.Machine.Utilisation, 100), fmt.Sprintf("%.2f", r.Machine.RunQueue))
}
