package provider

import (
	"fmt"
	"strings"
	"time"

	"github.com/cilium/ebpf/btf"

	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/probe/kernel"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// minPeriod is how close two firings of a timer may be.
const minPeriod = 200 * time.Microsecond

func series(format string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprintf(format, i))
	}
	return all
}

var (
	syscallArgs = series("__sys(%d)", 6)
	faultArgs   = series("__fault(%d)", 6)
	syscallEnds = []string{"__failed() ? -1 : __ctx(1)", "__failed() ? -1 : __ctx(1)"}

	// A sample has the pc of the kernel or of the process, and 0 for the other.
	sampleArgs = []string{"__reg(16) < 0 ? __reg(16) : 0", "__reg(16) < 0 ? 0 : __reg(16)"}
)

// blockArgs are those of a request to a block device. Which file it is for is not known.
const blockArgs = "(bufinfo_t *)__ctx(0); (devinfo_t *)__ctx(0); (fileinfo_t *)-1"

// events is the probes of sched, io and proc, each with its tracepoint, its guard and its arguments.
var events = []struct{ provider, name, event, guard, args string }{
	{"sched", "off-cpu", "sched_switch", "", "(lwpsinfo_t *)__ctx(2); (psinfo_t *)__ctx(2)"},
	{"sched", "sleep", "sched_switch", "!(char)__ctx(0) && (int)__ctx(3)", ""},
	{"sched", "preempt", "sched_switch", "(char)__ctx(0) || !(int)__ctx(3)", ""},
	{"sched", "on-cpu", "sched_switch", "__traced(pid)", ""},
	{"sched", "wakeup", "sched_wakeup", "", "(lwpsinfo_t *)__ctx(0); (psinfo_t *)__ctx(0)"},
	{"io", "start", "block_rq_issue", "", blockArgs},
	{"io", "done", "block_rq_complete", "(unsigned)__ctx(2) >= ((bufinfo_t *)__ctx(0))->b_bcount", blockArgs},
	{"proc", "create", "sched_process_fork", "((psinfo_t *)__ctx(1))->pr_pid != pid", "(psinfo_t *)__ctx(1)"},
	{"proc", "lwp-create", "sched_process_fork", "", "(lwpsinfo_t *)__ctx(1); (psinfo_t *)__ctx(1)"},
	{"proc", "lwp-exit", "sched_process_exit", "", ""},
	{"proc", "exit", "sched_process_exit", "__last_thread()", "(int)__exit_reason()"},
	{"proc", "exec-success", "sched_process_exec", "", ""},
	{"proc", "signal-send", "signal_generate", "", "(lwpsinfo_t *)__ctx(2); (psinfo_t *)__ctx(2); (int)__ctx(0)"},
	{"proc", "signal-handle", "signal_deliver", "", "(int)__ctx(0); (struct kernel_siginfo *)__ctx(1); *(void **)__ctx(2)"},
}

func typed(site *Site, values string) *Site {
	for value := range strings.SplitSeq(values, "; ") {
		if value != "" {
			site.Args, site.Params = append(site.Args, value), append(site.Params, Param{Value: value})
		}
	}
	return site
}

// System returns the sites that a pattern names outside the code of processes.
func (c *Catalog) System(p Pattern) (sites []*Site, err error) {
	add := func(probe tracing.Probe, s *Site) {
		if p.Matches(probe) {
			s.Probe, sites = c.probe(probe), append(sites, s)
		}
	}
	add(tracing.Probe{Provider: "dtrace", Name: "BEGIN"}, &Site{Kind: Begin})
	add(tracing.Probe{Provider: "dtrace", Name: "END"}, &Site{Kind: End})
	add(tracing.Probe{Provider: "dtrace", Name: "ERROR"}, &Site{Kind: Error, Args: faultArgs})
	if p.Provider == "stap" {
		add(tracing.Probe{Provider: "stap", Name: "error"}, &Site{Kind: Fatal})
	}
	if p.Provider == "stap" && p.Function == "process" {
		for name, kind := range map[string]Kind{"begin": Birth, "end": Death} {
			add(tracing.Probe{Provider: "stap", Module: p.Module, Function: "process", Name: name}, &Site{Kind: kind, Event: p.File})
		}
	}
	if matches(p.Provider, "syscall") && (matches(p.Name, "entry") || matches(p.Name, "return")) {
		for _, name := range syscalls.Names() {
			if matches(p.Function, name) {
				aux := syscalls.Describe(name).Captures()
				add(tracing.Probe{Provider: "syscall", Module: "vmlinux", Function: name, Name: "entry"}, &Site{Kind: SyscallEntry, Event: name, Args: syscallArgs, Aux: aux})
				add(tracing.Probe{Provider: "syscall", Module: "vmlinux", Function: name, Name: "return"}, &Site{Kind: SyscallReturn, Event: name, Args: syscallEnds, Aux: aux})
			}
		}
	}
	for _, e := range events {
		add(tracing.Probe{Provider: e.provider, Module: "vmlinux", Name: e.name}, typed(&Site{Kind: Tracepoint, Event: e.event, Guard: e.guard, Incoming: e.name == "on-cpu"}, e.args))
	}
	for i, call := range []string{"execve", "execveat"} {
		exec := typed(&Site{Kind: SyscallEntry, Event: call}, fmt.Sprintf("copyinstr(__sys(%d))", i))
		exec.Args = syscallArgs[i : i+1]
		add(tracing.Probe{Provider: "proc", Module: "vmlinux", Name: "exec"}, exec)
		add(tracing.Probe{Provider: "proc", Module: "vmlinux", Name: "exec-failure"}, typed(&Site{Kind: SyscallReturn, Event: call, Guard: "__failed()"}, "errno"))
	}
	kind, rate, _ := strings.Cut(p.Name, "-")
	if period, ok := tracing.ParseRate(rate); ok && (kind == "tick" || kind == "profile") {
		if period < minPeriod {
			return nil, fmt.Errorf("%s fires too often: the least period is %v", p.Name, minPeriod)
		}
		site := &Site{Kind: Tick, Period: period}
		if kind == "profile" {
			site.Kind, site.Args = Profile, sampleArgs
		}
		add(tracing.Probe{Provider: "profile", Name: p.Name}, site)
	}
	if p.Provider == "fbt" || p.Provider == "rawtp" {
		err = c.described(p, add)
	}
	return sites, err
}

// described adds the kernel's functions or tracepoints, which its BTF lists.
func (c *Catalog) described(p Pattern, add func(tracing.Probe, *Site)) error {
	spec, err := c.Kernel.Spec()
	if err != nil {
		return err
	}
	const prefix = "btf_trace_"
	types, name := spec.All(), prefix+p.Name
	if p.Provider == "fbt" {
		name = p.Function
	}
	if !isGlob(name) && name != prefix {
		all, _ := spec.AnyTypesByName(name) // the only error is that there is none
		types = func(yield func(btf.Type, error) bool) {
			for i := 0; i < len(all) && yield(all[i], nil); i++ {
			}
		}
	}
	for t, err := range types {
		if err != nil {
			return err
		}
		if f, ok := t.(*btf.Func); ok && p.Provider == "fbt" && matches(p.Function, f.Name) {
			proto := f.Type.(*btf.FuncProto)
			entry := c.withParams(&Site{Kind: KernelEntry, Event: f.Name}, proto.Params)
			add(tracing.Probe{Provider: "fbt", Module: "vmlinux", Function: f.Name, Name: "entry"}, entry)
			result := Param{Value: "__ctx(-1)", Type: c.Kernel.Type(proto.Return)}
			add(tracing.Probe{Provider: "fbt", Module: "vmlinux", Function: f.Name, Name: "return"}, &Site{Kind: KernelReturn, Event: f.Name,
				Args: []string{"0", result.Value}, Params: []Param{{Value: "0"}, result}, Result: &result})
		} else if name, ok := strings.CutPrefix(t.TypeName(), prefix); ok && p.Provider == "rawtp" && matches(p.Name, name) {
			params := btf.UnderlyingType(t).(*btf.Pointer).Target.(*btf.FuncProto).Params
			// The typedef has no names for them, but the function that calls the probes has.
			if f := kernel.Named[*btf.Func](&c.Kernel, "__traceiter_"+name); f != nil {
				params = f.Type.(*btf.FuncProto).Params
			}
			add(tracing.Probe{Provider: "rawtp", Module: "vmlinux", Name: name}, c.withParams(&Site{Kind: Tracepoint, Event: name}, params[1:]))
		}
	}
	return nil
}

func (c *Catalog) withParams(s *Site, params []btf.FuncParam) *Site {
	for _, p := range params {
		size, err := btf.Sizeof(p.Type)
		if err != nil { // the dots of a variadic function
			break
		}
		s.Params = append(s.Params, Param{p.Name, fmt.Sprintf("__ctx(%d)", len(s.Args)), c.Kernel.Type(p.Type)})
		for range (size + 7) / 8 {
			s.Args = append(s.Args, fmt.Sprintf("__ctx(%d)", len(s.Args)))
		}
	}
	return s
}
