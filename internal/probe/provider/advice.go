package provider

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/suggest"
)

// Present reports whether a program has the module or the provider that a pattern is for, so that no later library is meant.
func (c *Catalog) Present(p Pattern, pid int, program *debuginfo.Program) bool {
	name, id := p.Process()
	if id != "" && id != fmt.Sprint(pid) {
		return true
	}
	return slices.ContainsFunc(program.Modules(), func(m *debuginfo.Module) bool {
		s := &search{Catalog: NewCatalog(c.Warn), Process: Process{Pid: pid, Program: program}, Pattern: Pattern{Provider: p.Provider, Module: p.Module, File: p.File}, module: m}
		if m.File == nil || !s.wanted() {
			return false
		} else if name == "pid" || p.Provider == "process" || p.Provider == "mark" {
			return true
		}
		s.marks()
		return s.sites != nil
	})
}

// Advice guesses why a pattern matches nothing. The program may be nil.
func Advice(p Pattern, program *debuginfo.Program) string {
	switch name, _ := p.Process(); {
	case p.Provider == "syscall" && !isGlob(p.Function):
		return suggest.DidYouMean(p.Function, slices.Values(syscalls.Names()))
	case p.Provider == "pid":
		return "write pid$target, and give -c COMMAND or -p PID"
	case program != nil && (name == "pid" || p.Provider == "process") && !isGlob(p.Function):
		if p.Name == "return" && len(program.Modules()[0].FunctionSites(p.Function)) > 0 {
			return p.Function + " never returns, or is inlined everywhere"
		}
		return suggest.DidYouMean(p.Function, func(yield func(string) bool) {
			all := program.Modules()[0].File.Symbols()
			for i := 0; i < len(all) && yield(all[i].Name); i++ {
			}
		})
	case p.Provider == "" && p.Function == "":
		return suggest.DidYouMean(strings.ToUpper(p.Name), slices.Values([]string{"BEGIN", "END", "ERROR"}))
	}
	return "cqct trace -l lists the probes"
}
