package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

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

// FromSlurm finds a step of a job: "JOB.STEP", or for "JOB" its oldest that runs. Where an mpirun has started the ranks,
// the job has no step, or one of daemons; they are then sought on all its nodes.
func FromSlurm(id string) (Plan, error) {
	plan := Plan{Sites: map[string]Site{}}
	if !regexp.MustCompile(`^\d+(_\d+|\+\d+)?(\.\d+)?$`).MatchString(id) {
		return plan, fmt.Errorf("%q is not the id of a Slurm job", id)
	}
	job, _, _ := strings.Cut(id, ".")
	steps, err := slurm("squeue", "--noheader", "--steps", "--jobs", job, "--format", "%i %N %j")
	i := slices.IndexFunc(steps, func(step []string) bool {
		return len(step) >= 3 && step[2] != agentName && (id == job || step[0] == id) && regexp.MustCompile(`\.\d+$`).MatchString(step[0])
	})
	switch {
	case err != nil:
	case i >= 0 && !slices.Contains(daemonNames, steps[i][2]):
		plan.Slurm = job
		err = plan.addHosts(steps[i][1], Site{Step: steps[i][0]})
	case i >= 0 || id == job:
		err = plan.addAllocation(job, Site{})
		for host := range plan.Sites {
			plan.Sites[host] = Site{Job: plan.Slurm}
		}
	default:
		err = fmt.Errorf("step %s of Slurm's is not running", id)
	}
	return plan, err
}

// addAllocation adds every node of a job.
func (p *Plan) addAllocation(job string, site Site) error {
	lines, err := slurm("squeue", "--noheader", "--jobs="+job, "--states=RUNNING", "--format", "%A %N")
	if err != nil || len(lines) != 1 || len(lines[0]) != 2 {
		return cmp.Or(err, fmt.Errorf("%s is not one running job of Slurm's", job))
	}
	p.Slurm = lines[0][0]
	return p.addHosts(lines[0][1], site)
}

// addHosts adds the nodes of a list such as n[1-4].
func (p *Plan) addHosts(list string, site Site) error {
	hosts, err := slurm("scontrol", "show", "hostnames", list)
	for _, host := range slices.Concat(hosts...) {
		p.Sites[local(host)] = site
	}
	return err
}
