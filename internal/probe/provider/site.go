// Package provider finds the probes that a description names, and says where each one's arguments are.
package provider

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/probe/kernel"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A Kind is the mechanism that makes a site fire.
type Kind uint8

// The kinds. The tracer fires those before Error itself, and only the kernel can serve those from Profile on.
const (
	Begin Kind = iota
	End
	Fatal // SystemTap's error
	Tick
	Birth // of a process, or of the program that it becomes; Event is that file, or empty for any
	Death
	Error
	SyscallEntry
	SyscallReturn
	Code   // an instruction of a process
	Return // the return from the function that starts there
	Profile
	Tracepoint
	KernelEntry
	KernelReturn
)

// InCode reports whether the sites of a kind are in the code of a process.
func (k Kind) InCode() bool { return k == Code || k == Return }

// A Site is one place at which a probe fires. What depends on the place is given as expressions of D.
type Site struct {
	Probe *tracing.Probe
	Kind  Kind

	Args   []string // arg0 and so on
	Params []Param  // args[], unless Place describes them
	Result *Param   // SystemTap's $return
	Guard  string   // what must be true for it to fire
	Aux    int64    // __aux()

	Event    string        // the name of a system call, a tracepoint or a kernel function
	Period   time.Duration // of a Tick or a Profile
	Incoming bool          // the thread is the one that is being switched to

	Module    *debuginfo.Module
	Addr      uint64 // in the process
	Semaphore uint64 // the same, or 0
	Entry     uint64 // the start of the function, at the site of a call or a return

	// PC is the address whose scopes the script sees: Addr, or an earlier one with the same registers.
	PC      uint64
	place   *debuginfo.Place
	Returns bool
	Tail    bool // the function leaves by a jump
	Movable bool // the site is past the function's start, or may move there
	Catch   bool // a Return site at Entry would do in place of the function's Code sites
	Open    bool // but then it could nest, through callbacks, deeper than the kernel follows
	Counts  bool // it is no probe of the script's, and only counts the returns that will be missed so

	// These are said of an entry.
	PastPrologue bool // it is probed where the prologue ends
	Replaced     bool // the return address may be replaced, to probe the return
	Chains       bool // and the function may leave by a jump, so that its return is seen only after its successor's
}

// A Param is a typed argument.
type Param struct {
	Name, Value string
	Type        *ctype.Type // if nil, that of Value
}

// Place returns what the debug info says of a site in a process, or nil.
func (s *Site) Place() *debuginfo.Place {
	if s.place == nil && s.Module != nil {
		s.place = s.Module.SiteAtEntry(s.PC).Place
		if s.Entry == 0 || s.place.PC != s.PC {
			s.place = s.place.Program.PlaceAt(s.PC)
			for s.Entry != 0 && s.place.Outer != nil {
				s.place = s.place.Outer
			}
		}
	}
	return s.place
}

// InGo reports whether the site is in a program of Go, whose stacks move.
func (s *Site) InGo() bool { return isGo(s.Module) }

// Described reports whether the site was found through the debug info, so that only that knows where its arguments are.
func (s *Site) Described() bool { return s.Module != nil && s.Args == nil }

// Leaves reports whether the site is the return from a function or a system call.
func (s *Site) Leaves() bool { return s.Returns || s.Kind == SyscallReturn || s.Kind == KernelReturn }

// A Pattern is a description: four fields, each a glob.
type Pattern struct {
	Provider, Module, Function, Name string

	Optional   bool
	Sufficient bool   // if it matches, the later descriptions of its clause are left out
	Only       string // SystemTap's "call" or "inline": which copies of a function are meant
	File       string // the program or library that SystemTap's process() names
	Lines      [2]int // the first and the last that SystemTap's statement() names, if those are several
}

func (p Pattern) String() string {
	return p.Provider + ":" + p.Module + ":" + p.Function + ":" + p.Name
}

var (
	perProcess = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(.*[^\d])(\d+)$`) })
	builtIn    = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(dtrace|syscall|profile|fbt|sched|io|proc|rawtp|pid\d+)$`)
	})
)

// Parse splits a description, whose last field is the name unless implied says how many follow it.
func Parse(text string, implied int) (Pattern, error) {
	f := strings.Split(text+strings.Repeat(":", implied), ":")
	if n := len(f); n > 4 && f[2] != "" && strings.HasPrefix(f[0], "pid") { // a C++ name
		f = []string{f[0], f[1], strings.Join(f[2:n-1], ":"), f[n-1]}
	} else if n == 5 && builtIn().MatchString(f[0]) && f[2] == "" {
		return Pattern{Provider: f[0], Module: f[1], Function: f[3], Name: f[4]}, &Miscounted{text}
	} else if n > 4 {
		return Pattern{}, fmt.Errorf("probe description %s has more than four fields", text)
	}
	f = append(make([]string, 4-len(f)), f...)
	if f[0] == "" && builtIn().MatchString(f[1]) {
		return Pattern{Provider: f[1], Function: f[2], Name: f[3]}, &Miscounted{text}
	}
	return Pattern{Provider: f[0], Module: f[1], Function: f[2], Name: f[3]}, nil
}

// Miscounted comes with the evident reading of a description that has a colon too many or too few.
type Miscounted struct{ Text string }

func (m *Miscounted) Error() string { return m.Text + " has a colon too many or too few" }

// Process returns the id in a provider such as pid123, and the name before it.
func (p Pattern) Process() (name, pid string) {
	if m := perProcess().FindStringSubmatch(p.Provider); m != nil {
		return m[1], m[2]
	}
	return "", ""
}

// InProcess reports whether the pattern is for code of a process: a function or a static probe.
func (p Pattern) InProcess() bool {
	_, pid := p.Process()
	return pid != "" || p.Provider == "process" || p.Provider == "mark" || strings.HasSuffix(p.Provider, "*") && len(p.Provider) > 1
}

func isGlob(s string) bool { return s == "" || strings.ContainsAny(s, `*?[\`) }

func matches(pattern, s string) bool {
	if !isGlob(pattern) {
		return pattern == s
	}
	// A slash is no separator here: Go's names have their packages' paths.
	plain := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
	ok, _ := path.Match(plain(strings.ReplaceAll(pattern, "[!", "[^")), plain(s)) // a bad pattern matches nothing
	return ok || pattern == ""
}

// Matches reports whether the pattern names a probe.
func (p Pattern) Matches(probe tracing.Probe) bool {
	return matches(p.Provider, probe.Provider) && matches(p.Module, probe.Module) && matches(p.Function, probe.Function) && matches(p.Name, probe.Name)
}

// A Catalog numbers the probes that have been found.
type Catalog struct {
	Kernel kernel.Kernel
	Warn   func(text string)
	Wants  Wants
	Probes []*tracing.Probe
	ids    map[tracing.Probe]*tracing.Probe
}

// NewCatalog returns a catalog of just BEGIN, END and ERROR.
func NewCatalog(warn func(string)) *Catalog {
	said := map[string]bool{} // several clauses may have the same description
	c := &Catalog{ids: map[tracing.Probe]*tracing.Probe{}, Warn: func(text string) {
		if !said[text] {
			said[text] = true
			warn(text)
		}
	}}
	for _, name := range []string{"BEGIN", "END", "ERROR"} {
		c.probe(tracing.Probe{Provider: "dtrace", Name: name})
	}
	return c
}

func (c *Catalog) probe(name tracing.Probe) *tracing.Probe {
	if c.ids[name] == nil {
		p := name
		p.ID, c.ids[name], c.Probes = len(c.Probes)+1, &p, append(c.Probes, &p)
	}
	return c.ids[name]
}

// A Point is a site with the bodies that run there, in order.
type Point struct {
	*Site
	Bodies []*tracing.Body
}

// Has reports whether any of the bodies has an expression for which wanted is true.
func (p *Point) Has(wanted func(*ir.Expr) bool) (found bool) {
	for _, b := range p.Bodies {
		ir.Sequence(b.Code, b.After).Walk(func(e *ir.Expr) { found = found || wanted(e) })
	}
	return found
}

// Caught returns the site that stands for all of the returns of s's function.
func (s *Site) Caught() *Site {
	return &Site{Probe: s.Probe, Kind: Return, Args: returnArgs, Module: s.Module, Addr: s.Entry, Entry: s.Entry, PC: s.PC, Returns: true}
}

// TooDeep returns the site that fires when s's function is called with the kernel's 64 return addresses all in use.
func (s *Site) TooDeep() *Site {
	return &Site{Probe: s.Probe, Kind: Code, Args: []string{}, Module: s.Module, Addr: s.Entry, Entry: s.Entry, PC: s.Entry, Counts: true,
		Guard: "__kernel() ? curthread->utask && curthread->utask->depth >= 64 && __missed_return() : 0"}
}
