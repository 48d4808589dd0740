package compile

import (
	"cmp"
	"fmt"
	"math"
	"os/exec"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/probe/provider"
	"github.com/cqct/cqct/internal/probe/syntax"
)

// stapClauses adds a probe's clause for its points, and another for each alias among them, with the alias's body joined on.
func (c *Compiler) stapClauses(f *syntax.File, n *syntax.Node, points []*syntax.Node, depth int) {
	clause := &Clause{node: n, source: f.Source}
	for _, point := range points {
		aliased := false
		for _, alias := range f.Items {
			if same, _ := path.Match(point.Text, alias.Text); alias.Kind != syntax.Alias || !same && point.Text != alias.Text {
				continue
			}
			if aliased = true; depth > maxNesting {
				syntax.Fail(point.Pos, "the alias %s refers to itself", alias.Text)
			}
			bodies := []*syntax.Node{alias.Kids[1], n.Kids[1]}
			if alias.N == 1 {
				bodies[0], bodies[1] = bodies[1], bodies[0]
			}
			c.stapClauses(f, &syntax.Node{Pos: n.Pos, Kids: []*syntax.Node{nil, {Kind: syntax.Block, Kids: bodies}}}, alias.Kids[2:], depth+1)
		}
		if !aliased && point.Text != "never" {
			p, known := c.point(point)
			if !known && point.N != 0 {
				continue
			} else if !known {
				syntax.Fail(point.Pos, "there is no probe point %s", point.Text)
			}
			if first := point.Kids[0]; first.Kids != nil && (p.Provider == "dtrace" || p.Provider == "stap") {
				if clause.sequence = int64(first.Kids[0].N); first.Kids[0].Kind == syntax.Unary && first.Kids[0].Text == "-" {
					clause.sequence = -int64(first.Kids[0].Kids[0].N)
				}
			}
			c.Oneshot = c.Oneshot || point.Text == "oneshot"
			p.Optional, p.Sufficient = point.N != 0, point.N == syntax.Sufficient
			clause.Patterns = append(clause.Patterns, Pattern{p, point.Text, point.Pos})
		}
	}
	if clause.Patterns != nil {
		clause.Index, c.Clauses = len(c.Clauses), append(c.Clauses, clause)
	}
}

// tapsets is the probe points that stand for one of D's.
var tapsets = map[string]string{"begin": "dtrace:::BEGIN", "end": "dtrace:::END", "oneshot": "dtrace:::BEGIN", "error": "stap:::error", "timer.profile": "profile:::profile-997",
	"scheduler.cpu_on": "sched:::on-cpu", "scheduler.cpu_off": "sched:::off-cpu", "scheduler.wakeup": "sched:::wakeup", "kprocess.create": "proc:::create",
	"kprocess.exec": "proc:::exec", "kprocess.exec_complete": "proc:::exec-success", "kprocess.exit": "proc:::lwp-exit", "signal.send": "proc:::signal-send",
	"signal.handle": "proc:::signal-handle", "syscall_any": "syscall:::entry", "syscall_any.return": "syscall:::return"}

// point returns the description that a probe point of SystemTap stands for.
func (c *Compiler) point(n *syntax.Node) (p provider.Pattern, known bool) {
	var names []string
	args := map[string]string{}
	for _, part := range n.Kids {
		if names = append(names, part.Text); part.Kids != nil && part.Kids[0].Kind == syntax.String {
			args[part.Text] = part.Kids[0].Text
		} else if part.Kids != nil {
			args[part.Text] = fmt.Sprint(part.Kids[0].N)
		}
	}
	form := strings.Join(names, ".")
	if text, ok := tapsets[form]; ok {
		p, _ = provider.Parse(text, 0)
		return p, true
	}
	if last := names[len(names)-1]; last == "call" || last == "inline" {
		form, p.Only = strings.TrimSuffix(form, "."+last), last
	}
	if p.Only == "inline" && form != "process.function" && form != "process.library.function" {
		return p, false
	}
	form, returns := strings.CutSuffix(form, ".return")
	edge := "entry"
	if returns {
		edge = "return"
	}
	if names[0] == "process" {
		if pid, err := strconv.Atoi(args["process"]); err == nil && pid != c.Target {
			syntax.Fail(n.Pos, "process %d is not the target, and a script has only one", pid)
		}
		if p.File = cmp.Or(args["library"], args["process"]); strings.Trim(p.File, "0123456789") == "" {
			p.File = c.Exe
		} else if found, err := exec.LookPath(p.File); err == nil && args["library"] == "" {
			p.File = found
		}
		if form = strings.Replace(form, ".library", "", 1); p.File == "" {
			syntax.Fail(n.Pos, "process needs a path, or a target: give -c COMMAND or -p PID")
		}
	}
	switch first, second, _ := strings.Cut(form, "."); {
	case (first == "syscall" || first == "nd_syscall") && second != "" && !strings.Contains(second, "."):
		return provider.Pattern{Provider: "syscall", Function: second, Name: edge}, true
	case form == "kernel.function", form == "module.function", form == "kprobe.function", form == "kprobe.module.function":
		function, _, inFile := strings.Cut(args["function"], "@")
		if (inFile || args["module"] != "") && strings.ContainsAny(function, "*?[") {
			syntax.Fail(n.Pos, "the kernel's BTF does not say which file or module a function is from; match the names alone, with kernel.function")
		}
		return provider.Pattern{Provider: "fbt", Function: function, Name: edge}, true
	case form == "kernel.trace":
		colon := strings.IndexByte(args["trace"], ':')
		if p.Name = args["trace"][colon+1:]; colon >= 0 && strings.IndexAny(p.Name, "*?[") == 0 {
			syntax.Fail(n.Pos, "the kernel's BTF does not say which subsystem a tracepoint is from; match the names alone, as in sched_*")
		}
		p.Provider = "rawtp"
	case form == "kernel.statement", form == "module.statement":
		syntax.Fail(n.Pos, "%s needs kprobes and the kernel's DWARF, which cqct does not use; probe the function", form)
	case form == "process.begin" && !returns, form == "process.end" && !returns:
		if c.Target == 0 {
			syntax.Fail(n.Pos, "%s needs a target: give -c COMMAND or -p PID", form)
		}
		if strings.Trim(args["process"], "0123456789") == "" {
			p.File = ""
		}
		p.Provider, p.Function, p.Name = "stap", "process", second
	case form == "process.function":
		p.Provider, p.Function, p.Name = "process", args["function"], edge
	case form == "process.function.label":
		p.Provider, p.Function, p.Name = "process", args["function"], "label "+args["label"]
	case form == "process.statement":
		p.Provider = "process"
		statementOf(n, args["statement"], &p)
	case form == "process.mark":
		p.Provider, p.Name = "mark", args["mark"]
	case form == "process.provider.mark":
		p.Provider, p.Name = args["provider"]+"*", args["mark"]
	case form == "timer.jiffies":
		return provider.Pattern{Provider: "profile", Name: "tick-" + args["jiffies"] + "jiffies"}, true
	case first == "timer" && args[second] != "":
		return provider.Pattern{Provider: "profile", Name: "tick-" + args[second] + second}, true
	default:
		return p, false
	}
	return p, true
}

// statementOf fills in the function, the file and the lines that a point names.
func statementOf(n *syntax.Node, text string, p *provider.Pattern) {
	m := regexp.MustCompile(`^(.+):(?:\*|(\d{1,9})(?:-(\d{1,9}))?)$`).FindStringSubmatch(text)
	if m == nil {
		syntax.Fail(n.Pos, `a statement is "FUNCTION@FILE:LINE", where LINE may also be FIRST-LAST or *`)
	}
	first, _ := strconv.Atoi(m[2]) // the pattern has only digits there
	last, _ := strconv.Atoi(cmp.Or(m[3], m[2]))
	switch p.Function = m[1]; {
	case m[2] == "":
		p.Lines = [2]int{1, math.MaxInt}
	case m[3] != "" || strings.ContainsAny(m[1][strings.LastIndexByte(m[1], '@')+1:], "*?["):
		p.Lines = [2]int{max(first, 1), last}
	default:
		p.Name = m[2]
	}
}
