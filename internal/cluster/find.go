package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/suggest"
)

// MaxRanks bounds a job.
const MaxRanks = 1 << 24

// A Site tells an agent where to look for the ranks of its node.
type Site struct {
	Pids     map[int]int `json:",omitempty"` // by rank
	Launcher int         `json:",omitempty"` // whose descendants they are
	Marker   string      `json:",omitempty"` // in the arguments of the daemon whose descendants they are
	Step     string      `json:",omitempty"` // of Slurm's, whose tasks they are
	Job      string      `json:",omitempty"` // of Slurm's, in which an mpirun has started them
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
		// Slurm gives a rank to a batch script, which has no step, and to an interactive shell too.
		shell := names[0] == "SLURM_PROCID" && (size == 0 || size == 1 && getenv("SLURM_PTY_PORT") != "")
		if err == nil && rank >= 0 && rank < MaxRanks && !shell {
			return rank, min(size, MaxRanks), true
		}
	}
	return 0, 0, false
}

// A found is what a node has of a job.
type found struct {
	pids  map[int]int // by rank
	size  int         // of the job, if the ranks know it
	hosts []string    // on which its daemon has started others, as Open MPI's do in a large job
}

// roots returns the processes of this node whose descendants are ranks, and adds to pids those that are known outright.
func (s Site) roots(f family, pids map[int]int) (roots []int, err error) {
	if maps.Copy(pids, s.Pids); s.Launcher != 0 {
		roots = []int{s.Launcher}
	}
	switch {
	case s.Marker != "":
		roots = append(roots, f.launchers(func(pid int) bool { return markerOf(arguments(pid)) == s.Marker })...)
	case s.Job != "":
		roots = f.launchers(func(pid int) bool { return environment(pid)("SLURM_JOB_ID") == s.Job })
	case s.Step != "":
		var tasks [][]string
		tasks, err = slurm("scontrol", "listpids", s.Step)
		for _, line := range tasks {
			if len(line) != 5 || strings.Trim(line[4], "0123456789") != "" {
				continue
			}
			pid, _ := strconv.Atoi(line[0])
			if rank, _ := strconv.Atoi(line[4]); startsRanks(pid) {
				roots = append(roots, pid)
			} else {
				pids[rank] = pid
			}
		}
	}
	return roots, err
}

// find returns the ranks of this node.
func (s Site) find() (found, error) {
	f, here := readFamily(), found{pids: map[int]int{}}
	roots, err := s.roots(f, here.pids)
	if err != nil {
		return found{}, err
	}
	launchers := map[int]bool{}
	for _, root := range roots {
		for _, pid := range f.below(root) {
			switch rank, _, ranked := Rank(environment(pid)); {
			case slices.Contains(launcherNames, nameOf(pid)):
				launchers[pid] = true
			case s.Marker != "" && sshHost(arguments(pid)) != "" && markerOf(arguments(pid)) == s.Marker:
				here.hosts = append(here.hosts, sshHost(arguments(pid)))
			case ranked && pid != root && here.pids[rank] == 0 && !startsRanks(pid):
				here.pids[rank] = pid
			}
		}
	}
	for pid := range launchers { // one that another has started is part of that job
		for _, inner := range f.below(pid)[1:] {
			delete(launchers, inner)
		}
	}
	if len(launchers) > 1 {
		return found{}, fmt.Errorf("several launchers are running; give the process id of one of %v", slices.Sorted(maps.Keys(launchers)))
	}
	for rank, pid := range here.pids {
		_, size, _ := Rank(environment(pid))
		here.pids[rank], here.size = f.program(pid), max(here.size, size)
	}
	return here, nil
}

// local returns "" for a name of this host, and any other as it is.
func local(host string) string {
	own, _ := os.Hostname() // without one, only localhost is known
	if sameHost(host, own) || sameHost(host, "localhost") {
		return ""
	}
	return host
}

// sameHost reports whether two names are one, but for a domain that one of them leaves out.
func sameHost(a, b string) bool {
	a, b = strings.ToLower(a)+".", strings.ToLower(b)+"."
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

// FromLauncher finds the job of an mpirun, an mpiexec or an srun.
func FromLauncher(pid int) (Plan, error) {
	if procFile(pid, "stat") == "" {
		return Plan{}, fmt.Errorf("there is no process %d", pid)
	}
	f, plan := readFamily(), Plan{Sites: map[string]Site{}}
	here, refusal := Site{Launcher: pid}.find()
	if refusal != nil {
		return plan, refusal
	}
	for _, child := range f.below(pid) { // the commands that start the daemons of other nodes
		argv := arguments(child)
		switch site := (Site{Marker: markerOf(argv)}); {
		case site.Marker == "":
		case sshHost(argv) != "":
			plan.Sites[sshHost(argv)] = site
		case nameOf(child) == "srun" && plan.Slurm == "":
			refusal = plan.addAllocation(environment(child)("SLURM_JOB_ID"), site)
		}
	}
	for _, launcher := range slices.Compact([]int{pid, f.program(pid)}) {
		if !regexp.MustCompile(`libopen-rte|/srun\n|/mpirun|/mpiexec\n`).MatchString(procFile(launcher, "maps")) {
			continue
		}
		table, err := readMPIR(launcher)
		if table.Size > 0 && err == nil {
			table.Slurm = cmp.Or(table.Slurm, plan.Slurm)
			return table, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	if len(here.pids) > 0 {
		plan.Sites[""] = Site{Launcher: pid, Marker: plan.Sites[""].Marker}
	}
	if len(plan.Sites) == 0 {
		return plan, cmp.Or(refusal, suggest.Text(fmt.Errorf("process %d has started no ranks", pid), "give the process id of the job's mpirun, mpiexec or srun"))
	}
	return plan, nil
}
