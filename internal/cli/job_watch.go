package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cqct/cqct/internal/accounting"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cluster"
	"github.com/cqct/cqct/internal/profile"
	"github.com/cqct/cqct/internal/show"
)

// watcher makes a handler that measures each rank while it runs. Ranks with the same key are one group, and their figures are joined.
func watcher[Options, Result any](measure func(context.Context, *cluster.Visit, Options) (*Result, string, error), join func(a, b *Result) *Result) cluster.Handler {
	answer := func(v *cluster.Visit) ([]cluster.Answer, error) {
		var options Options
		if err := json.Unmarshal(v.Data, &options); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		go func() {
			select {
			case <-v.Expired:
				cancel()
			case <-ctx.Done():
			}
		}()
		result, key, err := measure(ctx, v, options)
		if err != nil {
			return nil, err
		}
		data, err := json.Marshal(result)
		return []cluster.Answer{{Key: key, Data: data}}, err
	}
	merge := func(a, b []byte) []byte {
		var x, y Result
		if json.Unmarshal(a, &x) != nil || json.Unmarshal(b, &y) != nil {
			return nil // which the front end fails to read
		}
		data, _ := json.Marshal(join(&x, &y)) // it was JSON
		return data
	}
	return cluster.Handler{Answer: answer, Merge: merge, Watches: true}
}

// profileOfRank groups ranks by their hottest function.
var profileOfRank = watcher(func(ctx context.Context, v *cluster.Visit, options profile.Options) (*profile.Profile, string, error) {
	options.Finder, options.Generated = v.Options.Finder, v.Options.Generated
	p, err := profile.Process(ctx, v.Pid, options)
	if err != nil {
		return nil, "", err
	}
	if rows := p.Rows(false); len(rows) > 0 {
		return p, rows[0].Function, nil
	}
	return p, "", nil
}, func(a, b *profile.Profile) *profile.Profile {
	_ = a.Merge(b) // they are of one event
	return a
})

// A hotGroup is the ranks that have the same hottest function, or with none no samples.
type hotGroup struct {
	Members []int            `json:"members"`
	Hottest string           `json:"hottest"`
	Profile *profile.Profile `json:"profile"`
}

func (a *app) profileOfJob(f *profileFlags) (err error) {
	options := profile.Options{Hz: cmp.Or(f.Hz, 99), Duration: cmp.Or(f.Duration, 5*time.Second), Event: f.Event, Stack: f.Stack}
	q := cluster.Question{Kind: "profile", Limit: options.Duration}
	if q.Data, err = json.Marshal(options); err != nil {
		return err
	}
	return a.askJob(q, profileOfRank.Merge, func(answers []cluster.Answer, r *jobReport) error {
		groups, whole := []hotGroup{}, profile.New("", f.Event)
		for _, answer := range cluster.OddFirst(answers) {
			g := hotGroup{Members: answer.Ranks.List(), Hottest: answer.Key}
			if err := json.Unmarshal(answer.Data, &g.Profile); err != nil {
				return err
			}
			if err := whole.Merge(g.Profile); err != nil {
				return err
			}
			if groups = append(groups, g); g.Hottest == "" {
				r.text += fmt.Sprintf("%v no samples\n\n", answer.Ranks)
			} else {
				r.text += fmt.Sprintf("%v hottest in %s: %s\n", answer.Ranks, show.Safe(g.Hottest), g.Profile.Table(f.lines, f.top))
			}
		}
		for _, text := range whole.Warnings() {
			debug.SessionOf(a.m).Options.Warn(text)
		}
		r.Groups = groups
		return f.write(whole, r)
	})
}

// statOfRank groups ranks by their use of the CPU, to the nearest quarter, and by their resident memory, to a power of four.
var statOfRank = watcher(func(ctx context.Context, v *cluster.Visit, length time.Duration) (r *accounting.Report, key string, err error) {
	if length == 0 {
		r, err = accounting.Of(v.Pid)
	} else {
		r, err = accounting.Watch(ctx, v.Pid, length, accounting.Interval{})
	}
	if err != nil {
		return nil, "", err
	}
	if key = fmt.Sprintf("about %.0f%% of a CPU", 25*math.Round(4*r.Utilisation)); r.Resident != nil {
		key += fmt.Sprintf(" and up to %.0f MiB", math.Pow(4, max(0, math.Ceil(math.Log2(float64(*r.Resident)/(1<<20))/2))))
	}
	if !accounting.Alive(v.Pid) {
		key = "ended meanwhile; until then " + key
	}
	return accounting.Sum(r), key, nil
}, func(a, b *accounting.Report) *accounting.Report { return accounting.Sum(a, b) })

// A usageGroup is the ranks that use about as much.
type usageGroup struct {
	Members []int              `json:"members"`
	Each    string             `json:"each"`
	Total   *accounting.Report `json:"total"`
}

func statQuestion(length time.Duration) cluster.Question {
	return cluster.Question{Kind: "stat", Limit: length, Data: fmt.Append(nil, int64(length))}
}

// groupUsage fills in a report, whose text has what show makes of each group.
func groupUsage(answers []cluster.Answer, r *jobReport, show func(cluster.Ranks, usageGroup) string) error {
	groups := []usageGroup{}
	for _, answer := range cluster.OddFirst(answers) {
		g := usageGroup{Members: answer.Ranks.List(), Each: answer.Key}
		if err := json.Unmarshal(answer.Data, &g.Total); err != nil {
			return err
		}
		groups, r.text = append(groups, g), r.text+show(answer.Ranks, g)
	}
	r.Groups = groups
	return nil
}

func (a *app) statOfJob(out *outputFlags, length time.Duration) error {
	return a.askJob(statQuestion(length), statOfRank.Merge, func(answers []cluster.Answer, r *jobReport) error {
		if err := groupUsage(answers, r, func(ranks cluster.Ranks, g usageGroup) string {
			return fmt.Sprintf("%v %s each; in all, %v\n", ranks, g.Each, g.Total)
		}); err != nil {
			return err
		}
		return out.write(r)
	})
}

// statOfJobEvery reports on each interval, until length has been measured, a rank is missing, or Ctrl-C.
func (a *app) statOfJobEvery(out *outputFlags, interval, length time.Duration) error {
	j, err := a.openJob()
	for done := time.Duration(0); err == nil && (length == 0 || done < length); done += interval {
		var answers []cluster.Answer
		if answers, err = a.ask(j, statQuestion(interval), statOfRank.Merge); err != nil {
			break
		}
		err = tell(answers, func(answers []cluster.Answer, r *jobReport) error {
			err := groupUsage(answers, r, func(ranks cluster.Ranks, g usageGroup) string {
				return fmt.Sprintf("%8v %v %s each; in all, %.0f%% of a CPU, %d major faults, %d switches\n", done+interval, ranks, g.Each,
					100*g.Total.Utilisation, g.Total.MajorFaults, g.Total.Voluntary+g.Total.Involuntary)
			})
			if err == nil && out.json {
				err = json.NewEncoder(out.file).Encode(r)
			} else if err == nil {
				_, err = fmt.Fprint(out.file, r)
			}
			return err
		})
	}
	if errors.Is(err, cluster.ErrInterrupted) {
		_ = a.m.Poll() // Ctrl-C is the way to end it
		return nil
	}
	return err
}
