package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/accounting"
)

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // it may have gone, or be another user's
	return string(text)
}

// environment returns the getenv of a process.
func environment(pid int) func(string) string {
	all := "\x00" + procFile(pid, "environ")
	return func(name string) string {
		_, rest, _ := strings.Cut(all, "\x00"+name+"=")
		text, _, _ := strings.Cut(rest, "\x00")
		return text
	}
}

// A wait is one uninterruptible sleep of a thread.
type wait struct {
	thread          int
	switches, where string
}

func waitsOf(pid int) (all []wait) {
	for _, tid := range accounting.Tasks(pid) {
		if status := procFile(tid, "status"); strings.Contains(status, "\nState:\tD") {
			_, switches, _ := strings.Cut(status, "\nvoluntary_ctxt_switches:")
			w := wait{thread: tid, switches: switches}
			if function := procFile(tid, "wchan"); len(function) > 1 {
				w.where = ", in " + function + ","
			}
			all = append(all, w)
		}
	}
	return all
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
			if parent, alive := accounting.Parent(pid); alive {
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

// The names of the programs that only start ranks: those that users run, and their daemons on each node.
var (
	launcherNames = strings.Fields("mpirun mpiexec orterun prterun")
	daemonNames   = strings.Fields("hydra_pmi_proxy hydra_bstrap_proxy pmi_proxy orted prted")
)

// nameOf returns the name of a process's program, less any suffix such as .openmpi.
func nameOf(pid int) string {
	name, _, _ := strings.Cut(filepath.Base(append(arguments(pid), "")[0]), ".")
	return name
}

// startsRanks reports whether a process only does that. It may have the rank of an outer job.
func startsRanks(pid int) bool {
	return slices.Contains(slices.Concat(launcherNames, daemonNames, []string{"ssh", "srun"}), nameOf(pid))
}

// launchers returns the processes of this host that start ranks and pass a test.
func (f family) launchers(wanted func(pid int) bool) (found []int) {
	own, _ := os.Readlink("/proc/self/ns/uts")
	for _, pid := range f.below(0) {
		if host, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/uts", pid)); host == own && startsRanks(pid) && wanted(pid) {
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
