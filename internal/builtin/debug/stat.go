package debug

import (
	"fmt"

	"github.com/cqct/cqct/internal/accounting"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

var statMethods = []*interp.Builtin{
	interp.Def("target.stat() -> record", "Returns what a live process has used since it started, by the names that cqct stat --json has: elapsed, user, system, utilisation, "+
		"resident, peak_resident, virtual, shared, minor_faults, major_faults, voluntary_switches, involuntary_switches, io, threads and machine. What cannot be known is nil.",
		queue+"s = t.stat(); s.resident > 0 && s.threads[0].id == t.pid() => 1", onTarget(func(c *interp.Call, _ *Session, t *control.Target) (value.Value, error) {
			if _, local := t.Process.(target.Reporter); !local || t.Ended() != nil || t.Saved() {
				return value.Nil, fmt.Errorf("%s is not a live process of this machine, so it has no accounts", t.Name())
			}
			r, err := accounting.Of(t.Process.Pid())
			if err != nil {
				return value.Nil, err
			}
			return statValue(c, r), nil
		})),
}

func orNil[T any](v *T, convert func(T) value.Value) value.Value {
	if v == nil {
		return value.Nil
	}
	return convert(*v)
}

func statValue(c *interp.Call, r *accounting.Report) value.Value {
	io := orNil(r.IO, func(io accounting.IO) value.Value {
		return value.NewRecord(c.NewRecordType("io", "read", "written", "storage_read", "storage_written"),
			c.Long(io.Read), c.Long(io.Written), c.Long(io.StorageRead), c.Long(io.StorageWritten)).Value()
	})
	thread := c.NewRecordType("threadstat", "id", "name", "elapsed", "running", "waiting", "sleeping", "voluntary_switches", "involuntary_switches")
	threads := value.Map(r.Threads, func(t accounting.Thread) value.Value {
		return value.NewRecord(thread, c.Int(t.ID), value.String(t.Name), c.Double(t.Elapsed), c.Double(t.Running),
			orNil(t.Waiting, c.Double), orNil(t.Sleeping, c.Double), c.Long(t.Voluntary), c.Long(t.Involuntary)).Value()
	})
	machine := value.NewRecord(c.NewRecordType("machine", "cpus", "utilisation", "run_queue"),
		c.Int(r.Machine.CPUs), orNil(r.Machine.Utilisation, c.Double), c.Double(r.Machine.RunQueue)).Value()
	return value.NewRecord(c.NewRecordType("stat", "elapsed", "user", "system", "utilisation", "resident", "peak_resident", "virtual", "shared",
		"minor_faults", "major_faults", "voluntary_switches", "involuntary_switches", "io", "threads", "machine"),
		c.Double(r.Elapsed), c.Double(r.User), c.Double(r.System), c.Double(r.Utilisation),
		orNil(r.Resident, c.Long), orNil(r.PeakResident, c.Long), orNil(r.Virtual, c.Long), orNil(r.Shared, c.Long),
		c.Long(r.MinorFaults), c.Long(r.MajorFaults), c.Long(r.Voluntary), c.Long(r.Involuntary), io, threads, machine).Value()
}
