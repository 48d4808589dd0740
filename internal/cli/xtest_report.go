package cli

import (
	"bufio"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cqct/cqct/internal/qemutest"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/whole"
)

// An xtestReport writes results as they come.
type xtestReport struct {
	out   *bufio.Writer
	json  bool
	junit *os.File
	suite junitSuite
}

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Failure *junitProblem `xml:"failure"`
	Error   *junitProblem `xml:"error"`
}

type junitProblem struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func (x *xtestReport) add(where string, r qemutest.Result) {
	if r.Unrun {
		r.Error = where + ": " + r.Error
	}
	c := junitCase{Name: r.Name, Class: where[:strings.LastIndex(where, ":")]}
	problem := &junitProblem{strings.SplitN(r.Error, "\n", 2)[0], r.Error + "\n" + r.Listing}
	if x.suite.Tests++; r.Unrun {
		x.suite.Errors, c.Error = x.suite.Errors+1, problem
	} else if !r.OK {
		x.suite.Failures, c.Failure = x.suite.Failures+1, problem
	}
	if x.junit != nil {
		x.suite.Cases = append(x.suite.Cases, c)
	}
	switch {
	case x.json:
		line := struct {
			qemutest.Result
			Error *string `json:"error"`
		}{Result: r}
		if !r.OK {
			line.Error = &r.Error
		}
		encoder := json.NewEncoder(x.out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(line) // the next flush fails too
	case r.Unrun:
		fmt.Fprintln(os.Stderr, show.Safe(r.Error))
	case !r.OK:
		_, _ = fmt.Fprintln(x.out, show.Safe(fmt.Sprintf("FAIL %s (%s)", r.Name, where)))
		for line := range strings.Lines(problem.Text) {
			_, _ = fmt.Fprintln(x.out, "    "+show.Safe(strings.TrimSuffix(line, "\n")))
		}
	case strings.HasPrefix(where, "-:"):
		_, _ = fmt.Fprintln(x.out, "ok", show.Safe(r.Name))
	}
}

// finish writes the totals, and returns the exit status as an error.
func (x *xtestReport) finish(complete bool) error {
	s := &x.suite
	if !x.json && (complete || s.Tests > 0) {
		totals := fmt.Sprintf("%d passed, %d failed", s.Tests-s.Failures-s.Errors, s.Failures)
		if s.Errors > 0 {
			totals += fmt.Sprintf(", %d not run", s.Errors)
		}
		_, _ = fmt.Fprintln(x.out, totals)
	}
	err := x.out.Flush()
	if s.Name = "xtest"; x.junit != nil {
		text, failed := xml.MarshalIndent(s, "", "  ")
		err = errors.Join(err, failed, whole.Write(x.junit, fmt.Appendf(nil, "%s%s\n", xml.Header, text)))
	}
	switch {
	case err != nil || s.Errors+s.Failures == 0:
		return err
	case s.Errors > 0:
		return &exit{status: statusWrong}
	}
	return &exit{status: statusFailed}
}
