package format

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/cqct/cqct/internal/automata"
)

// maxRuleEdges bounds one rule, whose edges can grow with the square of its length.
const maxRuleEdges = 1 << 22

// ReadRules compiles a list of regular expressions, one a line, either bare or all as /expression/flags.
// Each reports wherever a match of it ends.
func ReadRules(file string, text []byte, warn func(string)) (*automata.Program, error) {
	p := &automata.Program{Net: &automata.Network{Name: "rules"}, File: file, Source: Lines(text), Reports: map[int32][]*automata.Instance{}, Rules: true}
	p.Net.Elements = make([]automata.Element, 0, min(len(text), 1<<18)) // about one for each byte
	blank := func(rule string) bool { return strings.TrimSpace(rule) == "" }
	comment := func(rule string) bool { return strings.HasPrefix(rule, "#") }
	slashed := func(rule string) bool { return slashedRule().MatchString(rule) }
	// Paths such as /usr/lib look like rules with unknown flags, so some rule must be beyond doubt.
	bare := !slices.ContainsFunc(p.Source, func(rule string) bool { return undelimit(rule) != "" }) ||
		slices.ContainsFunc(p.Source, func(rule string) bool { return !blank(rule) && !comment(rule) && !slashed(rule) })
	for i, rule := range p.Source {
		switch {
		case blank(rule) || !bare && comment(rule):
			continue
		case !bare && undelimit(rule) == "":
			return nil, fmt.Errorf(`%s:%d: a rule's flags can be i, s and m; if its slashes are text to match, write the first as \/`, file, i+1)
		case !bare:
			rule = undelimit(rule)
		case undelimit(rule) != "":
			warn(p.Place(i+1) + ": warning: other rules are bare, so this one's slashes and flags are text to match")
		case slashed(rule) && rule[0] != '/' || slashed(rule) && strings.ContainsAny(rule, `\*+?[(|`):
			warn(p.Place(i+1) + ": warning: this is taken for a bare rule, slashes and all; flags can be i, s and m")
		case strings.TrimRight(rule, " \t") != rule && !strings.HasSuffix(rule, `\ `):
			warn(p.Place(i+1) + `: warning: the white space that ends this rule is part of it; write \x20 if that is meant`)
		}
		r := ruleCompiler{p: p, line: i + 1}
		if err := r.compile(rule); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", file, i+1, err)
		}
	}
	if len(p.Instances) == 0 {
		return nil, fmt.Errorf("%s has no rules", file)
	}
	return p, p.Net.Check()
}

// A ruleCompiler makes one state for each instruction of a rule that reads a byte.
type ruleCompiler struct {
	p      *automata.Program
	line   int
	prog   *syntax.Prog
	states map[position]int32
	queue  []position
	walk   int   // counts the closures taken
	seen   []int // by instruction: the last of them that reached it
}

// A position is an instruction that reads, and the class of the byte that it read. Assertions look at the bytes on both sides.
type position struct {
	pc    uint32
	class rune
}

// Assertions tell these classes apart: each stands for the bytes that are like it. -1 is the edge of the input.
var byteClasses = [...]rune{'\n', 'a', ' '}

func classSet(class rune) automata.Set {
	word, _, _, _ := symbol(`\w`)
	switch class {
	case 0:
		return automata.Any()
	case '\n':
		return automata.Byte('\n')
	case 'a':
		return word
	}
	return word.Or(automata.Byte('\n')).Not()
}

// slashedRule is /expression/flags. Hyperscan's lists have a number in front.
var slashedRule = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\s*(?:\d+:)?/((?s).+)/([A-Za-z8]*)\s*$`)
})

// undelimit returns such a rule as a bare one, or "" if it is not one or has an unknown flag.
func undelimit(rule string) string {
	if m := slashedRule().FindStringSubmatch(rule); m != nil && strings.Trim(m[2], "ism") == "" {
		return "(?" + m[2] + ")" + m[1]
	}
	return ""
}

// highBytes is added to a byte beyond ASCII, which puts it in a private use area, where no rune has a case.
const highBytes = 0xe000

func runeOf(c byte) rune {
	if c >= utf8.RuneSelf {
		return rune(c) + highBytes
	}
	return rune(c)
}

// escape is quoted text, a character by its number in hex or octal, or any other escape.
var escape = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\\(?:Q.*?(?:\\E|$)|x\{([[:xdigit:]]+)\}|x([[:xdigit:]]{2})|([0-7]{3})|.)`)
})

// parseRule has each byte of a rule stand for itself, as does each character that it gives by number.
func parseRule(rule string) (_ *syntax.Prog, err error) {
	runes := make([]rune, len(rule))
	for i := range runes {
		runes[i] = runeOf(rule[i])
	}
	rule = escape().ReplaceAllStringFunc(string(runes), func(text string) string {
		m := escape().FindStringSubmatch(text)
		digits, base := m[1]+m[2], 16
		if digits == "" {
			digits, base = m[3], 8
		}
		if digits == "" {
			return text
		}
		c, tooBig := strconv.ParseUint(digits, base, 8)
		if tooBig != nil {
			err = fmt.Errorf(`%s is no byte; rules read bytes, so write the character itself, or its bytes as \xHH`, text)
		} else if c >= utf8.RuneSelf {
			return string(runeOf(byte(c)))
		}
		return text
	})
	if err != nil {
		return nil, err
	}
	re, err := syntax.Parse(rule, syntax.Perl&^syntax.UnicodeGroups)
	if bad := (*syntax.Error)(nil); errors.As(err, &bad) && bad.Code == syntax.ErrInvalidRepeatSize {
		return nil, fmt.Errorf("%w; counts go upwards, to at most 1000, and nested ones multiply", err)
	} else if err != nil {
		return nil, err
	}
	return syntax.Compile(re.Simplify())
}

func instructionSet(in *syntax.Inst) (set automata.Set) {
	if len(in.Rune) == 1 && in.Arg&uint32(syntax.FoldCase) == 0 {
		return automata.Byte(byte(in.Rune[0]))
	}
	for c := range 256 {
		if in.MatchRune(runeOf(byte(c))) {
			set[c>>6] |= 1 << (c & 63)
		}
	}
	return set
}

// closure calls visit for each instruction that reads or matches and that pc leads to, where these assertions hold.
func (r *ruleCompiler) closure(pc uint32, holds syntax.EmptyOp, visit func(uint32)) {
	if r.seen[pc] == r.walk {
		return
	}
	r.seen[pc] = r.walk
	switch in := &r.prog.Inst[pc]; in.Op {
	case syntax.InstAlt, syntax.InstAltMatch:
		r.closure(in.Out, holds, visit)
		r.closure(in.Arg, holds, visit)
	case syntax.InstEmptyWidth:
		if syntax.EmptyOp(in.Arg)&^holds == 0 {
			r.closure(in.Out, holds, visit)
		}
	case syntax.InstCapture, syntax.InstNop:
		r.closure(in.Out, holds, visit)
	case syntax.InstFail:
	default:
		visit(pc)
	}
}

func (r *ruleCompiler) add(set automata.Set) int32 {
	i := r.p.Net.Add(automata.Element{ID: fmt.Sprintf("r%d_%d", r.line, len(r.p.Net.Elements)), Set: set})
	r.p.Instances = append(r.p.Instances, &automata.Instance{Line: r.line, Column: 1, Role: automata.Match, Elements: []int32{i}})
	return i
}

// follow returns the states that may read the next byte after pc, and whether the rule has matched, given the classes on both sides.
func (r *ruleCompiler) follow(pc uint32, before, after rune) (next []int32, matched bool) {
	r.walk++
	r.closure(pc, syntax.EmptyOpContext(before, after), func(pc uint32) {
		in := &r.prog.Inst[pc]
		if matched = matched || in.Op == syntax.InstMatch; in.Op == syntax.InstMatch || after < 0 {
			return
		}
		at := position{pc, after}
		state, ok := r.states[at]
		if !ok {
			set := instructionSet(in).And(classSet(after))
			if set.Len() == 0 {
				return
			}
			state = r.add(set)
			r.states[at], r.queue = state, append(r.queue, at)
		}
		next = append(next, state)
	})
	return next, matched
}

func (r *ruleCompiler) compile(rule string) (err error) {
	if r.prog, err = parseRule(rule); err != nil {
		return err
	}
	r.states, r.seen = map[position]int32{}, make([]int, len(r.prog.Inst))
	classes := []rune{0}
	if slices.ContainsFunc(r.prog.Inst, func(in syntax.Inst) bool {
		return in.Op == syntax.InstEmptyWidth && syntax.EmptyOp(in.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0
	}) {
		classes = byteClasses[:]
	}
	if err := r.begin(classes); err != nil {
		return err
	}
	net, edges := r.p.Net, 0
	report := &automata.Instance{Line: r.line, Column: 1, Role: automata.Report}
	for ; len(r.queue) > 0; r.queue = r.queue[1:] {
		at := r.queue[0]
		i, pc, endings := r.states[at], r.prog.Inst[at.pc].Out, 0
		for _, after := range classes {
			next, matched := r.follow(pc, at.class, after)
			for _, to := range next {
				net.Connect(i, automata.Edge{To: to})
			}
			if edges += len(next); matched {
				endings++
			}
		}
		_, last := r.follow(pc, at.class, -1)
		switch {
		case edges > maxRuleEdges:
			return fmt.Errorf("the rule needs more than %d edges", maxRuleEdges)
		case endings > 0 && (endings < len(classes) || !last):
			return errors.New(`the rule ends by looking at the next byte (\b, \B, or $ under the m flag), but a report is made before that is read`)
		case last:
			e := &net.Elements[i]
			e.Report, e.ReportLast, e.Code = true, endings == 0, strconv.Itoa(r.line)
			r.p.Reports[i], report.Elements = []*automata.Instance{report}, append(report.Elements, i)
		}
	}
	r.p.Instances = append(r.p.Instances, report)
	return nil
}

// begin makes the states at which a match can start. One that needs a certain byte before it gets a state to read that.
func (r *ruleCompiler) begin(classes []rune) error {
	context := map[int32]automata.Set{} // the bytes after which a state is enabled
	first := map[int32]bool{}
	known := len(r.p.Net.Elements)
	for _, before := range append([]rune{-1}, classes...) {
		for _, after := range append([]rune{-1}, classes...) {
			next, matched := r.follow(uint32(r.prog.Start), before, after)
			if matched {
				return errors.New("the rule matches the empty string, which has no last byte to report")
			}
			for _, i := range next {
				if before < 0 {
					first[i] = true
				} else {
					context[i] = context[i].Or(classSet(before))
				}
			}
		}
	}
	for i, end := int32(known), int32(len(r.p.Net.Elements)); i < end; i++ {
		if first[i] {
			r.p.Net.Elements[i].Start = automata.FirstByte
		}
		if first[i] && context[i] == automata.Any() {
			r.p.Net.Elements[i].Start = automata.EveryByte
		} else if context[i].Len() > 0 {
			before := r.add(context[i])
			r.p.Net.Elements[before].Start = automata.EveryByte
			r.p.Net.Connect(before, automata.Edge{To: i})
		}
	}
	return nil
}
