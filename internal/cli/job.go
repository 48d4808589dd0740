package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/builtin"
	"github.com/cqct/cqct/internal/builtin/diagnose"
	"github.com/cqct/cqct/internal/builtin/parallel"
	"github.com/cqct/cqct/internal/cluster"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/stacks"
	"github.com/cqct/cqct/lib"
)

// jobFlags is a TARGET that is every rank of a parallel job.
type jobFlags struct {
	mpi   int
	slurm string
	hold  bool
	limit time.Duration
}

func (f *jobFlags) add(cmd *cobra.Command) {
	cmd.Flags().IntVar(&f.mpi, "mpi", 0, "every rank of the job whose mpirun, mpiexec or srun is process `PID`")
	cmd.Flags().StringVar(&f.slurm, "slurm", "", "every rank of Slurm's job `JOBID`, or of its step JOBID.STEP")
	cmd.Flags().BoolVar(&f.hold, "hold", false, "stop all the ranks first, and not one at a time")
	cmd.Flags().DurationVar(&f.limit, "rank-timeout", parallel.Limit, "give up on a rank after `TIME`")
}

func (f *jobFlags) given() bool { return f.mpi != 0 || f.slurm != "" }

// openJob starts the agents, which end with the interpreter.
func (a *app) openJob() (*cluster.Job, error) {
	f := &a.target.job
	find := func() (cluster.Plan, error) { return cluster.FromLauncher(f.mpi) }
	if f.slurm != "" {
		find = func() (cluster.Plan, error) { return cluster.FromSlurm(f.slurm) }
	}
	if f.limit <= 0 {
		return nil, errors.New("--rank-timeout must be more than 0")
	}
	plan, err := find()
	if err != nil {
		return nil, err
	}
	j, err := cluster.Open(plan, a.target.options)
	if err != nil {
		return nil, err
	}
	if a.m.Define("job", parallel.Value(a.m, j), true); f.hold {
		a.m.Blocking(j.Wake, func() { _, err = j.Hold(nil) }) // a rank that cannot be stopped will not answer either
	}
	return j, err
}

// A jobReport is the answers of a job, as one command shows them.
type jobReport struct {
	Groups  any            `json:"groups"`
	Missing []missingRanks `json:"missing"`
	text    string
}

type missingRanks struct {
	Members []int  `json:"members"`
	Why     string `json:"why"`
}

func (r *jobReport) String() string { return r.text }

// askJob puts a question to the TARGET, and tells the answers.
func (a *app) askJob(q cluster.Question, merge cluster.Merger, report func([]cluster.Answer, *jobReport) error) error {
	j, err := a.openJob()
	if err != nil {
		return err
	}
	answers, err := a.ask(j, q, merge)
	if j.Close(); err != nil {
		return err
	}
	return tell(answers, report)
}

func (a *app) ask(j *cluster.Job, q cluster.Question, merge cluster.Merger) (answers []cluster.Answer, err error) {
	q.Limit += a.target.job.limit
	a.m.Blocking(j.Wake, func() { answers, err = j.Ask(q, merge) })
	return answers, err
}

// tell has the answers reported, and then tells of the ranks that failed or are missing.
func tell(answers []cluster.Answer, report func([]cluster.Answer, *jobReport) error) error {
	r, status := &jobReport{Missing: []missingRanks{}}, statusOK
	var trouble strings.Builder
	for _, answer := range answers {
		if answer.Missing {
			r.Missing, status = append(r.Missing, missingRanks{answer.Ranks.List(), answer.Error}), statusWrong
			fmt.Fprintf(&trouble, "cqct: no answer from %v: %s\n", answer.Ranks, show.Safe(answer.Error))
		} else if answer.Error != "" {
			status = max(status, statusFailed)
			fmt.Fprintln(&trouble, answer.Ranks, show.Safe(strings.TrimSpace(answer.Error)))
		}
	}
	err := report(slices.DeleteFunc(answers, func(a cluster.Answer) bool { return a.Missing }), r)
	if fmt.Fprint(os.Stderr, &trouble); err == nil && status != statusOK {
		err = &exit{status: status}
	}
	return err
}

// runOnRanks compiles a script here, and runs it beside each rank.
func (a *app) runOnRanks(source *syntax.Source, inline bool) error {
	a.m.Define("target", value.Nil, true)
	a.m.Define("rank", value.Nil, true)
	unit, err := a.m.Load(source, inline)
	if err != nil {
		return scriptStatus(err, statusFailed)
	}
	q := cluster.Question{Kind: "run"}
	if inline {
		q.Kind = "show"
	}
	if q.Data, err = a.m.Pack(unit, "target", "rank"); err != nil {
		return err
	}
	return a.askJob(q, nil, func(answers []cluster.Answer, _ *jobReport) (err error) {
		for _, answer := range answers {
			err = cmp.Or(err, parallel.Print(a.m.Out, answer))
		}
		return cmp.Or(err, a.m.Out.Flush())
	})
}

// stacksOfRank gives the stack of its main thread, or if the question has any data, of each.
func stacksOfRank(v *cluster.Visit) (answers []cluster.Answer, err error) {
	threads, err := v.Target.Threads()
	if len(v.Data) == 0 {
		threads = threads[:min(len(threads), 1)]
	}
	for _, thread := range threads {
		g := stacks.OfThread(v.Target, thread)
		g.Members = nil
		key, _ := json.Marshal(g) // it always encodes
		answers = append(answers, cluster.Answer{Key: string(key)})
	}
	return answers, err
}

func (a *app) stacksOfJob(out *outputFlags, allThreads bool) error {
	q := cluster.Question{Kind: "stacks"}
	if allThreads {
		q.Data = []byte{1}
	}
	return a.askJob(q, nil, func(answers []cluster.Answer, r *jobReport) error {
		merged := stacks.Report{Groups: make([]stacks.Group, len(answers))}
		for i, answer := range answers {
			if err := json.Unmarshal([]byte(answer.Key), &merged.Groups[i]); err != nil {
				return err
			}
			merged.Groups[i].Members = answer.Ranks.List()
		}
		merged.OddFirst()
		r.Groups, r.text = merged.Groups, merged.String()
		return out.write(r)
	})
}

// A rankDiagnosis is that of one rank, which stands for others.
type rankDiagnosis struct {
	Members []int           `json:"members"`
	Cause   string          `json:"cause"`
	Summary string          `json:"summary"`
	Rank    int             `json:"rank"`
	Report  json.RawMessage `json:"report"`
	Text    string          `json:"text,omitempty"`
}

// triageOfRank takes two ranks for alike if they have the same cause at the same place in the program's own code.
func triageOfRank(config interp.Config) func(*cluster.Visit) ([]cluster.Answer, error) {
	return func(v *cluster.Visit) ([]cluster.Answer, error) {
		return parallel.Beside(config, v, func(m *interp.Interp, answer *cluster.Answer) error {
			_, err := diagnose.Rules(m) // the module is loaded first, so that it does not replace the rules that come
			rules, failed := m.Unpack(v.Data, true)
			if err = cmp.Or(err, failed); err != nil {
				return err
			}
			m.Define("triagerules", rules, true)
			report, _, err := diagnose.Triage(m, v.Target)
			if err != nil {
				return err
			}
			d := rankDiagnosis{Cause: report.Cause, Summary: report.Summary, Rank: v.Rank, Text: report.String()}
			answer.Key = report.Cause
			for _, call := range report.Threads[0].Stack {
				if call.Module == v.Target.Name() {
					answer.Key += fmt.Sprint(" ", call.Function, ":", call.Line)
				}
			}
			if d.Report, err = json.Marshal(report); err == nil {
				answer.Data, err = json.Marshal(d)
			}
			return err
		})
	}
}

func (a *app) triageOfJob(out *outputFlags) error {
	rules, err := diagnose.Rules(a.m)
	if err != nil {
		return err
	}
	q := cluster.Question{Kind: "triage"}
	if q.Data, err = a.m.Pack(value.ListOf(rules...)); err != nil {
		return err
	}
	return a.askJob(q, nil, func(answers []cluster.Answer, r *jobReport) error {
		groups := []rankDiagnosis{}
		for _, answer := range cluster.OddFirst(answers) {
			var d rankDiagnosis
			if json.Unmarshal(answer.Data, &d) == nil { // otherwise it has an error
				r.text += fmt.Sprintf("%v, as rank %d shows:\n%s\n", answer.Ranks, d.Rank, d.Text)
				d.Members, d.Text = answer.Ranks.List(), ""
				groups = append(groups, d)
			}
		}
		r.Groups = groups
		return out.write(r)
	})
}

// agentCommand is what the front end starts on each node.
func agentCommand() *cobra.Command {
	cluster.SelfIsAgent = true
	return &cobra.Command{Use: "agent", Hidden: true, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		config := interp.Config{Modules: lib.Modules, Libraries: builtin.All()}
		agent := cluster.Agent{Handlers: parallel.Handlers(config)}
		agent.Handlers["stacks"], agent.Handlers["triage"] = cluster.Handler{Answer: stacksOfRank}, cluster.Handler{Answer: triageOfRank(config)}
		agent.Handlers["profile"], agent.Handlers["stat"] = profileOfRank, statOfRank
		ctx, stop := signal.NotifyContext(context.Background(), append(endings(), syscall.SIGPIPE)...)
		defer stop()
		return agent.Serve(os.Stdin, os.Stdout, ctx.Done())
	}}
}

var errOneTarget = errors.New("give just one of --mpi, --slurm, --core, -p PID and -- PROGRAM")
