package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/qemutest"
)

// An xtestRun is one call of xtest. Cases go to the workers, and are reported in their order.
type xtestRun struct {
	qemutest.Options
	compiler, junit string
	workers         int
	out             outputFlags

	work, order chan *xtestJob
	taken       int

	// busy is read-locked by whoever may have a temporary file, or a report half written.
	busy sync.RWMutex
}

type xtestJob struct {
	where  string // file:line
	c      qemutest.Case
	result chan qemutest.Result
}

func xtestCommand() *cobra.Command {
	x := new(xtestRun)
	cmd := &cobra.Command{
		Use:   "xtest FILE...",
		Short: "Run machine code of any ISA under QEMU, and check the result",
		Long: "A FILE has a case on each line, in JSON, or is C with \"@Runs: (1,2)=3;\" in the comment above a function.\n" +
			"With - the cases come from standard input, and each is answered at once.\n\n" +
			"The exit status is 0 if all pass, 1 if any fails, and 2 if any could not be run.",
		Example: `  echo '{"isa": "arm", "code": "010080e0", "regs": {"r0": 2, "r1": 3}, "expect": {"r0": 5}}' | cqct xtest -` + "\n  cqct xtest --isa riscv64 divide.c",
		Args: func(cmd *cobra.Command, files []string) error {
			if len(files) == 0 {
				return wrongCall(cmd, errors.New("xtest needs a FILE, or - for standard input"))
			}
			return nil
		},
		RunE: func(_ *cobra.Command, files []string) error { return x.run(files) },
	}
	flags := cmd.Flags()
	flags.StringVar(&x.ISA, "isa", "", "the `ISA` of C files, and of cases that name none")
	flags.BoolVar(&x.System, "system", false, "run on a bare machine: for privileged code, and for code that must not make real system calls")
	flags.DurationVar(&x.Timeout, "timeout", 0, "fail a case that runs for longer than `TIME` (default 5s)")
	flags.IntVarP(&x.workers, "jobs", "j", runtime.NumCPU(), "run `N` cases at once")
	flags.StringVar(&x.junit, "junit", "", "also write the results to `FILE`, as JUnit XML")
	flags.StringVar(&x.compiler, "cc", "", "compile C files with `COMMAND`, which takes gcc's options, and not with clang -O1")
	x.out.add(cmd)
	return cmd
}

// run does the cases, unless a signal comes first. It returns with no temporary file left, and our QEMUs die with us.
func (x *xtestRun) run(files []string) error {
	signals, done := catchEndings(), make(chan error, 1)
	defer x.busy.Lock()
	go func() { done <- x.all(files) }()
	select {
	case err := <-done:
		return err
	case sig := <-signals:
		return &exit{status: 128 + int(sig.(syscall.Signal))}
	}
}

func (x *xtestRun) all(files []string) (err error) {
	report := &xtestReport{}
	if x.junit != "" {
		report.junit, err = os.Create(x.junit)
	}
	if err != nil {
		return err
	}
	if err := x.out.open(); err != nil {
		return err
	}
	report.json = x.out.json
	x.work, x.order, report.out = make(chan *xtestJob), make(chan *xtestJob, 1024), bufio.NewWriter(x.out.file)
	var workers sync.WaitGroup
	for range min(max(x.workers, 1), 256) {
		workers.Go(x.serve)
	}
	var readErr error
	go func() {
		for _, path := range files {
			if err := x.read(path); err != nil {
				readErr = errors.Join(readErr, fmt.Errorf("%s: %w", path, err))
			}
		}
		close(x.work)
		close(x.order)
	}()
	line := newProgress()
	for job := range x.order {
		result := <-job.result
		speaks := !result.OK || x.out.json && x.out.path == "" || files[0] == "-"
		if speaks {
			line.clear()
		}
		if report.add(job.where, result); len(x.order) == 0 || !result.OK {
			if err := report.out.Flush(); err != nil {
				return err
			}
		}
		if !speaks {
			line.show(fmt.Sprintf("%d cases run, %d failed", report.suite.Tests, report.suite.Failures))
		}
	}
	line.clear()
	workers.Wait()
	if x.taken == 0 && readErr == nil && files[0] != "-" {
		readErr = errors.New("there are no cases")
	}
	x.busy.RLock()
	defer x.busy.RUnlock()
	return cmp.Or(readErr, report.finish(readErr == nil))
}

func (x *xtestRun) serve() {
	worker := qemutest.Worker{Options: x.Options}
	for job := range x.work {
		x.busy.RLock()
		job.result <- worker.Run(job.c)
		x.busy.RUnlock()
	}
	_ = worker.Close() // its QEMUs are dead, whatever their sockets say
}

func (x *xtestRun) submit(path string, line int, c qemutest.Case, err error) {
	job := &xtestJob{fmt.Sprintf("%s:%d", path, line), c, make(chan qemutest.Result, 1)}
	job.c.Name = cmp.Or(c.Name, job.where)
	x.taken++
	if x.order <- job; err != nil {
		job.result <- qemutest.Unrun(job.c.Name, err)
	} else {
		x.work <- job
	}
}

func (x *xtestRun) read(path string) (err error) {
	f := os.Stdin
	if path != "-" {
		if f, err = os.Open(path); err != nil {
			return errors.Unwrap(err)
		}
		defer func() { _ = f.Close() }()
	}
	lines := bufio.NewScanner(f)
	lines.Buffer(nil, 8*qemutest.MaxSize)
	for n, first := 1, true; lines.Scan(); n++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		switch {
		case len(line) == 0:
			continue
		case first && (bytes.HasPrefix(line, []byte{0xff, 0xfe}) || bytes.HasPrefix(line, []byte{0xfe, 0xff})):
			return errors.New("it is in UTF-16; save it as UTF-8")
		case first && path != "-" && (strings.HasSuffix(strings.ToLower(path), ".c") || line[0] != '{' && !strings.Contains(path, ".json")):
			return x.readC(path)
		}
		c, err := qemutest.Parse(line)
		x.submit(path, n, c, err)
		first = false
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line is over the limit of %d MiB", 8*qemutest.MaxSize>>20)
	}
	return lines.Err()
}

func (x *xtestRun) readC(path string) error {
	var compiler []string
	if x.compiler != "" {
		compiler = strings.Fields(x.compiler)
	}
	x.busy.RLock()
	cases, lines, err := qemutest.ReadC(path, compiler, x.Options)
	if x.busy.RUnlock(); err != nil {
		return err
	}
	for i, c := range cases {
		x.submit(path, lines[i], c, nil)
	}
	return nil
}
