package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/engine"
	"github.com/cqct/cqct/internal/automata/format"
	"github.com/cqct/cqct/internal/show"
)

// An automatonRun is one pass over an input.
type automatonRun struct {
	engine.Options
	out          outputFlags
	count, stats bool
}

func automataRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run PROGRAM INPUT",
		Short: "Print a program's reports on an input",
		Long: "run prints a line OFFSET ID for each report, in order of offset, counted from 0. ID is an element's id,\n" +
			"a RAPID report's file:line, or a rule's line number. INPUT may be a pipe, or - for stdin.",
		Example: "  cqct automata run hello.ap hello.txt\n  zcat log.gz | cqct automata run rules.regex - --count",
	}
	var r automatonRun
	r.out.add(cmd)
	cmd.Flags().Lookup("output").Usage = "write the reports to `FILE`"
	cmd.Flags().IntVar(&r.Threads, "threads", 1, "divide the work among `N` threads")
	cmd.Flags().BoolVar(&r.count, "count", false, "print only the number of reports")
	cmd.Flags().BoolVar(&r.stats, "stats", false, "print the speed on stderr, loading excluded")
	cmd.Flags().StringVar(&r.Engine, "engine", "", "use `NAME` wherever it can run: reference, frontier, dfa, bits, avx2 or avx512")
	cmd.Flags().BoolVar(&r.Newlines, "newline-eod", false, "let each newline end the data and the next byte start it, as VASim does")
	return onProgram(cmd, 2, func(p *automata.Program, args []string) error { return r.run(p, args[0]) })
}

func (r *automatonRun) run(p *automata.Program, input string) error {
	if r.Threads < 1 {
		return errors.New("--threads must be at least 1")
	}
	if to, err := os.Stat(r.out.name()); err == nil && to.Mode().IsRegular() {
		if from, err := os.Stat(input); err == nil && os.SameFile(from, to) {
			return fmt.Errorf("%s is the input; write the reports elsewhere", r.out.name())
		}
	}
	in, err := format.Open(input)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }()
	m, err := engine.New(p.Net, p.Net.Reporting(), r.Options)
	if err == nil {
		err = r.out.open()
	}
	if err != nil {
		return err
	}
	w, reporter, count := bufio.NewWriterSize(r.out.file, 1<<16), p.Reporter(), 0
	spelt := map[string]string{}
	start, cpu, line := time.Now(), cpuTime(), newProgress()
	shared := !r.count && r.out.path == "" // the reports may reach the terminal, if only through a pipe
	err = m.Stream(in, func(offset int64, element int32) {
		reporter.Each(offset, element, func(id string, _ *automata.Instance) {
			if count++; !r.count {
				r.print(w, offset, id, spelt)
			}
		})
	}, func() error {
		if !shared {
			line.show(fmt.Sprintf("%.1f MB, %d reports", float64(m.Offset()+1)/1e6, count))
		}
		return w.Flush()
	})
	if line.clear(); err != nil {
		return fmt.Errorf("after %d bytes of %s: %w", m.Offset()+1, input, err)
	}
	if mb := float64(m.Offset()+1) / 1e6; r.stats {
		fmt.Fprintf(os.Stderr, "%d bytes, %d reports: %.2f MB/s, %.2f MB/s of CPU time\n", m.Offset()+1, count, mb/time.Since(start).Seconds(), mb/(cpuTime()-cpu).Seconds())
	}
	if r.count {
		return r.out.write(reportCount{count})
	}
	if r.out.file != os.Stdout {
		return r.out.file.Close()
	}
	return nil
}

// print writes one report. A failure stays in w, for Flush.
func (r *automatonRun) print(w *bufio.Writer, offset int64, id string, spelt map[string]string) {
	tail, ok := spelt[id]
	if !ok {
		if tail = " " + show.Safe(id) + "\n"; r.out.json {
			text, _ := json.Marshal(id)
			tail = `,"id":` + string(text) + "}\n"
		}
		spelt[id] = tail
	}
	if r.out.json {
		_, _ = io.WriteString(w, `{"offset":`)
	}
	_, _ = w.Write(append(strconv.AppendInt(w.AvailableBuffer(), offset, 10), tail...))
}

type reportCount struct {
	Count int `json:"count"`
}

func (c reportCount) String() string { return fmt.Sprintln(c.Count) }

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail for ourselves
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
