package profile

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// runtimes are those that name their generated code on request, with how the names of their files start.
var runtimes = []struct {
	files  []string
	advice string
}{
	{[]string{"node", "libnode"}, "run node with --perf-basic-prof"},
	{[]string{"java", "libjvm"}, "run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer, or ask a running one by jcmd PID Compiler.perfmap"},
	{[]string{"python", "libpython"}, "run Python 3.12 or later with -X perf"},
}

// adviceOnNames says how to get names, if much of the time went to code that has none. Otherwise it returns "".
func (p *Profile) adviceOnNames() string {
	var nameless int64
	for _, s := range p.Stacks {
		if len(s.Frames) > 0 && p.Frames[s.Frames[0]].Function == unknown {
			nameless += s.Samples
		}
	}
	samples, _ := p.Total()
	if nameless*3 <= samples {
		return ""
	}
	var fitting, all []string
	for _, r := range runtimes {
		is := func(path string) bool {
			return slices.ContainsFunc(r.files, func(start string) bool { return strings.HasPrefix(filepath.Base(path), start) })
		}
		program, _, _ := strings.Cut(p.Command, " ")
		if is(program) || slices.ContainsFunc(p.Frames, func(f Frame) bool { return is(f.Module) }) {
			fitting = append(fitting, r.advice)
		}
		all = append(all, r.advice)
	}
	if fitting == nil {
		fitting = all
	}
	return fmt.Sprintf("%d of %d samples are in %s code, as a JIT makes; to name it, %s", nameless, samples, unknown, strings.Join(fitting, "; or "))
}
