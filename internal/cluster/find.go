package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/backend/ptrace"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
)

// MaxRanks bounds a job.
const MaxRanks = 1 << 24

// A Site tells an agent how to find the ranks of its node: it has one of these.
type Site struct {
	Pids     map[int]int `json:",omitempty"` // by rank
	Launcher int         `json:",omitempty"` // whose descendants they are
	Marker   string      `json:",omitempty"` // in the arguments of the daemon whose descendants they are
	Step     string      `json:",omitempty"` // of Slurm's
}

// A Plan is the nodes of a job.
type Plan struct {
	Sites map[string]Site // by host; "" is this one
	Slurm string          // the id of the job, if agents are to be started inside it
	Size  int             // 0 if the ranks' environment is to tell
}

// Rank returns the rank that an environment gives to a process, and the size of its job if it says that too.
func Rank(getenv func(string) string) (rank, size int, ok bool) {
	for _, names := range [][2]string{{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, {"PMI_RANK", "PMI_SIZE"}, {"PMIX_RANK", "SLURM_STEP_NUM_TASKS"}, {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}} {
		rank, err := strconv.Atoi(getenv(names[0]))
		size, _ := strconv.Atoi(getenv(names[1]))
		if err == nil && rank >= 0 && rank < MaxRanks && (names[0] != "SLURM_PROCID" || size > 0) { // a batch script has that too, and no step
			return rank, min(size, MaxRanks), true
		}
	}
	return 0, 0, false
}

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // it may have gone, or be another user's
	return string(text)
}

func rankOf(pid int) (rank, size int, ok bool) {
	environment := "\x00" + procFile(pid, "environ")
	return Rank(func(name string) string {
		_, rest, _ := strings.Cut(environment, "\x00"+name+"=")
		text, _, _ := strings.Cut(rest, "\x00")
		return text
	})
}

func arguments(pid int) []string {
	return strings.FieldsFunc(procFile(pid, "cmdline"), func(r rune) bool { return r == 0 || r == ' ' })
}

// A family is this machine's processes, by their parents.
type family map[int][]int

func readFamily() family {
	f := family{}
	entries, _ := os.ReadDir("/proc") // without it there are none
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil {
			stat := procFile(pid, "stat")
			if fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:]); len(fields) > 1 && fields[0] != "Z" {
				parent, _ := strconv.Atoi(fields[1])
				f[parent] = append(f[parent], pid)
			}
		}
	}
	return f
}

// below returns a process and its descendants, a generation at a time.
func (f family) below(pid int) []int {
	all := []int{pid}
	for i := 0; i < len(all) && i < 1<<22; i++ {
		all = append(all, f[all[i]]...)
	}
	return all
}

// program returns the process that is the rank itself, given one that may be a wrapper of it.
func (f family) program(pid int) int {
	all := f.below(pid)
	if len(all) == 1 {
		return pid
	}
	wrappers := strings.Fields("sh bash dash zsh ksh csh tcsh env time timeout numactl taskset nice stdbuf")
	for _, wanted := range []func(int) bool{
		func(pid int) bool { return strings.Contains(procFile(pid, "maps"), "/libmpi") },
		func(pid int) bool {
			exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
			return !slices.Contains(wrappers, filepath.Base(exe))
		},
	} {
		if i := slices.IndexFunc(all, wanted); i >= 0 {
			return all[i]
		}
	}
	return pid
}

// Find returns the ranks of this node, and the size of their job if they know it.
func (s Site) Find() (pids map[int]int, size int, err error) {
	f, pids := readFamily(), map[int]int{}
	maps.Copy(pids, s.Pids)
	roots := []int{s.Launcher}
	if s.Marker != "" {
		roots = daemons(f, s.Marker)
	} else if s.Step != "" {
		out, err := slurm("scontrol", "listpids", s.Step)
		for _, line := range out {
			if len(line) == 5 && strings.Trim(line[4], "0123456789") == "" {
				pid, _ := strconv.Atoi(line[0])
				rank, _ := strconv.Atoi(line[4])
				pids[rank] = pid
			}
		}
		if err != nil {
			return nil, 0, err
		}
	}
	for _, root := range roots {
		for _, pid := range f.below(root)[1:] {
			if rank, _, ok := rankOf(pid); root != 0 && ok && pids[rank] == 0 && !isLauncher(pid) {
				pids[rank] = pid
			}
		}
	}
	for rank, pid := range pids {
		_, n, _ := rankOf(pid)
		pids[rank], size = f.program(pid), max(size, n)
	}
	return pids, size, nil
}

// isLauncher reports whether a process only starts ranks. It may have the rank of an outer job.
func isLauncher(pid int) bool {
	argv := append(arguments(pid), "")
	return slices.Contains(strings.Fields("hydra_pmi_proxy orted prted ssh srun"), filepath.Base(argv[0]))
}

// daemons returns the processes of this host that have a marker among their arguments.
func daemons(f family, marker string) (found []int) {
	own, _ := os.Readlink("/proc/self/ns/uts")
	for _, pid := range f.below(0) {
		if host, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/uts", pid)); host == own && markerOf(arguments(pid)) == marker && sshHost(arguments(pid)) == "" {
			found = append(found, pid)
		}
	}
	return found
}

// markerOf returns what, in a daemon's arguments, names its launcher.
func markerOf(argv []string) string {
	for i, arg := range argv[:max(len(argv)-1, 0)] {
		if arg == "--control-port" || strings.HasSuffix(arg, "rte_hnp_uri") {
			return strings.Trim(argv[i+1], `"'\`)
		}
	}
	return ""
}

// sshHost returns the host of an ssh command, or "" for any other.
func sshHost(argv []string) string {
	for i := 1; i < len(argv) && filepath.Base(argv[0]) == "ssh"; i++ {
		if arg := argv[i]; arg[0] != '-' {
			return arg
		} else if len(arg) == 2 && strings.ContainsAny(arg[1:], "BbcDEeFIiJLlmOoPpQRSWw") {
			i++
		}
	}
	return ""
}

// local returns "" for a name of this host, and any other as it is.
func local(host string) string {
	own, _ := os.Hostname() // without one, only localhost is known
	short := func(name string) string { return strings.ToLower(strings.SplitN(name, ".", 2)[0]) }
	if host == own || short(host) == "localhost" || short(host) == short(own) && strings.Trim(short(host), "0123456789") != "" {
		return ""
	}
	return host
}

// FromLauncher finds the job of an mpirun, an mpiexec or an srun.
func FromLauncher(pid int) (Plan, error) {
	if procFile(pid, "stat") == "" {
		return Plan{}, fmt.Errorf("there is no process %d", pid)
	}
	f := readFamily()
	var refusal error
	for _, launcher := range []int{pid, f.program(pid)} {
		if !regexp.MustCompile(`libopen-rte|/srun\n|/mpirun|/mpiexec\n`).MatchString(procFile(launcher, "maps")) {
			continue
		}
		plan, err := readMPIR(launcher)
		if refusal = err; plan.Size > 0 && err == nil {
			return plan, nil
		}
	}
	plan := Plan{Sites: map[string]Site{}}
	for _, child := range f.below(pid) {
		if argv := arguments(child); sshHost(argv) != "" && markerOf(argv) != "" {
			plan.Sites[sshHost(argv)] = Site{Marker: markerOf(argv)}
		}
	}
	if pids, _, _ := (Site{Launcher: pid}).Find(); len(pids) > 0 {
		plan.Sites[""] = Site{Launcher: pid}
	}
	if len(plan.Sites) == 0 {
		return plan, cmp.Or(refusal, suggest.Text(fmt.Errorf("process %d has started no ranks", pid), "give the process id of the job's mpirun, mpiexec or srun"))
	}
	return plan, nil
}

// readMPIR reads the table of ranks that a launcher keeps for debuggers.
func readMPIR(pid int) (plan Plan, err error) {
	var tracer ptrace.Tracer
	defer func() { err = errors.Join(err, tracer.Close()) }()
	p, err := tracer.Attach(pid)
	if err != nil {
		return plan, err
	}
	t, err := control.New(p, control.Options{})
	if err != nil {
		return plan, err
	}
	word := uint64(p.Arch().ABI.Ptr)
	load := func(base ctype.Base, addr uint64) uint64 {
		v, failed := target.Load(t, t.Program.Model().Bases[base], addr)
		err = cmp.Or(err, failed)
		return v
	}
	variable := func(base ctype.Base, name string) uint64 {
		for _, m := range t.Program.Modules() { // by their symbols alone: they are stripped
			if m.File != nil && m.File.Named(name) != nil {
				return load(base, m.File.Named(name)[0].Addr+m.Bias)
			}
		}
		return 0
	}
	text := func(addr uint64) string {
		s, _ := target.CString(t, addr, 255) // a null pointer gives none
		return string(s)
	}
	table := variable(ctype.PtrInt, "MPIR_proctable")
	plan = Plan{Sites: map[string]Site{}, Slurm: text(variable(ctype.PtrInt, "totalview_jobid")), Size: int(min(variable(ctype.UInt, "MPIR_proctable_size"), MaxRanks))}
	for rank := 0; rank < plan.Size && err == nil; rank++ {
		entry := table + uint64(rank)*3*word
		host := local(text(load(ctype.PtrInt, entry)))
		if plan.Sites[host].Pids == nil {
			plan.Sites[host] = Site{Pids: map[int]int{}}
		}
		plan.Sites[host].Pids[rank] = int(load(ctype.UInt, entry+2*word))
	}
	return plan, err
}

// slurm runs one of its commands, and returns the words of each line.
func slurm(argv ...string) (lines [][]string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), Silence)
	defer cancel()
	out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%s: %s", argv[0], cmp.Or(strings.TrimSpace(string(failed.Stderr)), failed.Error()))
	}
	for line := range strings.Lines(string(out)) {
		lines = append(lines, strings.Fields(line))
	}
	return lines, err
}

// agentName is that of the steps in which agents run.
const agentName = "cqct-agent"

// FromSlurm finds a step of a job: "JOB.STEP", or for "JOB" its oldest that runs.
func FromSlurm(id string) (Plan, error) {
	if !regexp.MustCompile(`^\d+(_\d+|\+\d+)?(\.\d+)?$`).MatchString(id) {
		return Plan{}, fmt.Errorf("%q is not the id of a Slurm job", id)
	}
	job, _, _ := strings.Cut(id, ".")
	steps, err := slurm("squeue", "--noheader", "--steps", "--jobs", job, "--format", "%i %N %j")
	for _, step := range steps {
		if len(step) < 3 || step[2] == agentName || id != job && step[0] != id || !regexp.MustCompile(`\.\d+$`).MatchString(step[0]) {
			continue
		}
		hosts, err := slurm("scontrol", "show", "hostnames", step[1])
		plan := Plan{Sites: map[string]Site{}, Slurm: job}
		for _, host := range slices.Concat(hosts...) {
			plan.Sites[local(host)] = Site{Step: step[0]}
		}
		return plan, err
	}
	return Plan{}, cmp.Or(err, fmt.Errorf("no step of Slurm job %s is running", id))
}
