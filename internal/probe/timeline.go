package probe

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/cqct/cqct/internal/linux/clock"
	"github.com/cqct/cqct/internal/probe/syntax"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// timelineScript only records. Which return ends which call is worked out in the tracer, by where their return addresses are.
const timelineScript = `
ANY
probe POINT.call? { print(local_clock_ns(), $$slot, pid() | $$chains << 32) }
probe POINT.return? { print(local_clock_ns(), $$slot) }`

// TimelineScript returns the script whose records a Timeline takes. The patterns are as for BuiltIn.
func TimelineScript(patterns []string) *syntax.Source {
	return &syntax.Source{Name: "<built in>", Stap: true, Once: true, Text: atFunctions(timelineScript, patterns)}
}

// A Timeline writes calls in the Trace Event format, which Perfetto opens.
type Timeline struct {
	out     *bufio.Writer
	names   map[*tracing.Probe][]byte // how the event of a function starts
	threads map[uint32]*track
	latest  *track
	start   uint64 // the time that is written as 0
	written bool
}

// A track is the calls of a thread that are under way.
type track struct {
	pid, tid uint32
	ending   []byte // of its events
	calls    []openCall
	last     uint64 // the time of its latest record
}

type openCall struct {
	probe      *tracing.Probe
	time, slot uint64
	chains     bool // it may go on to another function, and return with that
}

// NewTimeline starts one.
func NewTimeline(w io.Writer) *Timeline {
	l := &Timeline{out: bufio.NewWriterSize(w, 1<<18), names: map[*tracing.Probe][]byte{}, threads: map[uint32]*track{}, start: uint64(clock.Kernel())}
	_, _ = l.out.WriteString(`{"displayTimeUnit":"ns","traceEvents":[`) // Close reports
	return l
}

// Take is a Config's Tap.
func (l *Timeline) Take(probe *tracing.Probe, record []byte) {
	const firstValue, returnSize = tracing.RecordHeader + 8, tracing.RecordHeader + 24
	value := func(i int) uint64 { return binary.LittleEndian.Uint64(record[firstValue+8*i:]) }
	t := l.track(binary.LittleEndian.Uint32(record[tracing.RecordThread:]))
	time, slot := value(0), value(1)
	if len(record) == returnSize {
		l.leave(t, probe, time, slot)
	} else {
		if pid := uint32(value(2)); pid != t.pid {
			l.finish(t)
			t.pid, t.ending = pid, []byte(`,"pid":`+strconv.Itoa(int(pid))+`,"tid":`+strconv.Itoa(int(t.tid)))
		}
		l.settle(t, slot, probe)
		t.calls = append(t.calls, openCall{probe, time, slot, value(2)>>32 != 0})
	}
	t.last = time
}

func (l *Timeline) track(tid uint32) *track {
	if l.latest == nil || l.latest.tid != tid {
		if l.threads[tid] == nil {
			l.threads[tid] = &track{tid: tid}
		}
		l.latest = l.threads[tid]
	}
	return l.latest
}

// settle ends the calls that an exception or a longjmp has left: those that the stack has shrunk past, and
// those whose place a new call takes. A call that is far away is on another stack. A slot of 0 is not known.
func (l *Timeline) settle(t *track, slot uint64, entered *tracing.Probe) {
	const farthest = 1 << 23
	for len(t.calls) > 0 && slot != 0 {
		top := t.calls[len(t.calls)-1]
		passed := top.slot != 0 && top.slot < slot && slot-top.slot < farthest
		reused := top.slot == slot && entered != nil && (!top.chains || top.probe == entered)
		if !passed && !reused {
			return
		}
		l.pop(t, t.last, false)
	}
}

// leave ends a call. One that began before tracing did, or in the parent of a fork, is not shown.
func (l *Timeline) leave(t *track, probe *tracing.Probe, time, slot uint64) {
	const deepest = 64 // to which a call is looked for under those of other stacks
	l.settle(t, slot, nil)
	for i := len(t.calls) - 1; i >= max(len(t.calls)-deepest, 0); i-- {
		if c := t.calls[i]; (c.slot == slot || c.slot == 0 || slot == 0) && c.probe.Function == probe.Function {
			for len(t.calls) > i+1 {
				l.pop(t, t.last, false)
			}
			l.pop(t, time, true)
			return
		}
	}
}

func (l *Timeline) finish(t *track) {
	for len(t.calls) > 0 {
		l.pop(t, t.last, false)
	}
}

// pop writes the latest call of a track.
func (l *Timeline) pop(t *track, end uint64, returned bool) {
	c := t.calls[len(t.calls)-1]
	t.calls = t.calls[:len(t.calls)-1]
	name := l.names[c.probe]
	if name == nil {
		function, _ := json.Marshal(c.probe.Function) // any string can be
		module, _ := json.Marshal(c.probe.Module)
		name = slices.Concat([]byte("\n{\"ph\":\"X\",\"name\":"), function, []byte(`,"cat":`), module, []byte(`,"ts":`))
		l.names[c.probe] = name
	}
	event := l.out.AvailableBuffer()
	if l.written {
		event = append(event, ',')
	}
	event = appendMicroseconds(append(event, name...), c.time-min(l.start, c.time))
	event = appendMicroseconds(append(event, `,"dur":`...), end-min(c.time, end))
	event = append(event, t.ending...)
	if !returned {
		event = append(event, `,"args":{"returned":false}`...)
	}
	l.written = true
	_, _ = l.out.Write(append(event, '}')) // Close reports
}

func appendMicroseconds(text []byte, ns uint64) []byte {
	text = strconv.AppendUint(text, ns/1000, 10)
	return append(text, '.', byte('0'+ns/100%10), byte('0'+ns/10%10), byte('0'+ns%10))
}

// Close writes the calls that never returned, and ends the text.
func (l *Timeline) Close() error {
	for _, tid := range slices.Sorted(maps.Keys(l.threads)) {
		l.finish(l.threads[tid])
	}
	_, _ = l.out.WriteString("\n]}\n") // Flush reports
	return l.out.Flush()
}
