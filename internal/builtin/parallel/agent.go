package parallel

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/cluster"
	"github.com/cqct/cqct/internal/lang/format"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// maxOutput bounds what a script may print for one rank.
const maxOutput = 16 << 20

type output struct{ strings.Builder }

func (o *output) Write(p []byte) (int, error) {
	if o.Len()+len(p) > maxOutput {
		return 0, fmt.Errorf("a rank may print at most %d MB", maxOutput>>20)
	}
	return o.Builder.Write(p)
}

// Beside calls use with an interpreter that is the rank's alone, and in which it is target. An error of that is the rank's answer.
func Beside(config interp.Config, v *cluster.Visit, use func(*interp.Interp, *cluster.Answer) error) ([]cluster.Answer, error) {
	var out output
	var answer cluster.Answer
	config.Stdout, config.Stderr = &out, &out
	m, done := interp.New(config), make(chan struct{})
	m.Define("target", debug.SessionOf(m).Value(v.Target), true)
	m.Define("rank", m.Int(v.Rank), true)
	go func() {
		select {
		case <-done:
		case <-v.Expired:
			m.Interrupt()
		}
	}()
	err := use(m, &answer)
	close(done)
	if exit, ok := errors.AsType[*interp.Exit](err); ok && exit.Status == 0 {
		err = nil
	}
	if err = errors.Join(err, m.Close()); errors.Is(err, interp.ErrInterrupted) {
		return nil, errors.New("the script ran out of time")
	} else if failure, ok := errors.AsType[*interp.Error](err); ok && len(failure.Stack) > 0 {
		answer.Error = fmt.Sprintf("%s:%d: %s", failure.Stack[0].Pos.File(), failure.Stack[0].Pos.Line(), failure.Msg)
	} else if err != nil {
		answer.Error = err.Error()
	}
	answer.Output = out.String()
	return []cluster.Answer{answer}, nil
}

// Handlers returns those of the questions that carry code: "map" has a function of the
// target, "run" a script, and "show" one whose value is shown unless it prints something.
func Handlers(config interp.Config) map[string]cluster.Handler {
	handler := func(takesTarget bool, finish func(*interp.Interp, value.Value, *cluster.Answer) error) cluster.Handler {
		return cluster.Handler{Answer: func(v *cluster.Visit) ([]cluster.Answer, error) {
			return Beside(config, v, func(m *interp.Interp, answer *cluster.Answer) error {
				result, err := m.Unpack(v.Data, true)
				if err == nil && takesTarget {
					result, err = m.Call(result, m.Intern("target").Global)
				} else if err == nil {
					result, err = m.Call(result)
				}
				if err != nil {
					return err
				}
				return finish(m, result, answer)
			})
		}}
	}
	return map[string]cluster.Handler{
		"run": handler(false, func(*interp.Interp, value.Value, *cluster.Answer) error { return nil }),
		"show": handler(false, func(m *interp.Interp, result value.Value, _ *cluster.Answer) error {
			return format.ShowResult(m, result)
		}),
		"map": handler(true, func(m *interp.Interp, result value.Value, answer *cluster.Answer) (err error) {
			answer.Data, err = m.Pack(result)
			answer.Key = fmt.Sprintf("%.12x", sha256.Sum256(answer.Data))
			return err
		}),
	}
}
