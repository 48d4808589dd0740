package inproc

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/report"
	"github.com/cqct/cqct/internal/probe/tracing"
)

func (l *lowering) ask(e expr) expr {
	switch q := tracing.Question(e.N); q {
	case tracing.UserRegister:
		return l.register(e, e.Args[0].N)
	case tracing.FaultArg:
		return word(atFaulted + 8*e.Args[0].N)
	case tracing.Aux:
		return trusted(l.pointWord(atPointAux).At(8))
	case tracing.ProbeID:
		return l.probeID()
	case tracing.Pid:
		return word(atPid)
	case tracing.Tid:
		return word(atTid)
	case tracing.CPU:
		return readCPU()
	case tracing.WallOffset:
		return num(l.WallOffset)
	case tracing.Random:
		return do(set(atRandom, word(atRandom).By(ctype.Mul, 6364136223846793005).Plus(1442695040888963407)), word(atRandom).By(ctype.Shr, 32))
	case tracing.Timestamp:
		if !steadyCycles() {
			refuse("it reads the time, and the kernel does not trust this machine's time-stamp counter")
		}
		l.startClock()
		return do(when(not(word(atTimestamp)), set(atTimestamp, timestamp())), word(atTimestamp))
	case tracing.KernelStack, tracing.UserStack:
		return l.stack(e, q == tracing.UserStack)
	case tracing.Chill:
		refuse("it calls chill")
	}
	return l.question(e)
}

func (l *lowering) askText(e expr, at int64) expr {
	switch {
	case tracing.Question(e.N) != tracing.ProbeField:
		return do(l.question(e), l.copyString(slot(at), slot(l.message), num(l.strsize)))
	case l.probe != nil:
		return l.literal(l.cut(l.probe.Field(e.Args[0].N)), at)
	}
	field := e.Args[0].N
	l.fields[field] = true
	return l.copyString(slot(at), calc(siteWord(0), ctype.Sub, l.pointWord(atPointNames+4*field).At(4)), num(l.strsize))
}

// cut returns as much of a string as a script's can hold.
func (e *Engine) cut(text string) string { return text[:min(int64(len(text)), e.strsize)] }

// question has the tracer answer an Ask.
func (l *lowering) question(e expr) expr {
	var code []expr
	args := []expr{zero, zero}
	for i, arg := range e.Args {
		args[i] = l.kept(arg, &code)
	}
	what := map[tracing.Question]string{tracing.ExecName: "execname", tracing.UID: "uid", tracing.GID: "gid", tracing.Proc: e.Text}[tracing.Question(e.N)]
	return do(append(code, l.request(e, what, args[0], args[1]))...)
}

// The requests that any handler may make. The numbers after them are of Engine.requests.
const (
	requestSpill = iota
	requestFlush
	requestRule
	requestEnd // the script has ended, which other processes have yet to learn
	firstRequest
)

// request has the tracer work out e, and gives the number that it answers. A string is left as the message.
// What names e for the user, unless it is something that a script does seldom.
func (l *lowering) request(e expr, what string, a, b expr) expr {
	l.stops = cmp.Or(l.stops, what)
	l.requests = append(l.requests, e)
	return do(set(atA, a), set(atB, b), callTracer(int64(firstRequest+len(l.requests)-1)), when(word(atFailed), fault(e, withMessage, zero)), word(atAnswer))
}

func caught(detail int64) expr { return &ir.Expr{Op: ir.Caught, N: detail} }

func (l *lowering) catch(e expr) expr {
	v, text := tracing.VarOf(e), l.stringRoom()
	details := calc(caught(ir.CaughtNote).By(ctype.Shl, 32), ctype.Or, caught(ir.CaughtFault))
	return do(l.request(e, "", details, caught(ir.CaughtValue)),
		l.copyString(slot(text), slot(l.message), num(l.strsize)), l.fill(e, l.home(v), operand{Slot: v.Slot, at: text}))
}

var errRequest = errors.New("the request makes no sense")

// stringAt returns the string at an offset in the work area of a frame.
func (e *Engine) stringAt(frame memory, offset int64) string {
	if offset < atWork || offset > atWork+workRoom {
		return ""
	}
	text, _, _ := bytes.Cut(bytes.Clone(frame[offset:][:e.strsize]), []byte{0})
	return string(text)
}

// answer works out what a handler has asked for.
func (e *Engine) answer(s *seat, request expr, a, b int64) (int64, string, error) {
	switch request.Op {
	case tracing.Match:
		if e.patterns[request.Text] == nil {
			e.patterns[request.Text] = regexp.MustCompilePOSIX(request.Text)
		}
		return ir.Truth(e.patterns[request.Text].MatchString(e.stringAt(s.frame, a))).N, "", nil
	case tracing.Catch:
		f, note := ir.Fault(uint32(a)), uint64(a)>>32
		if note >= uint64(len(e.Program.Notes)) {
			return 0, "", errRequest
		}
		text := e.Program.Notes[note].Text
		if f == withMessage {
			text = cmp.Or(e.stringAt(s.frame, atWork), text)
		}
		return 0, report.Cause(f, b, text), nil
	}
	q := tracing.Question(request.N)
	if q == tracing.Proc && a != int64(s.tid) && a != int64(s.pid) { // we may be allowed to see more than the target is
		return 0, "", errors.New("a probe in a process can ask only about its own thread")
	}
	return e.Ask(s.pid, s.tid, q, request.Text, a, b)
}
