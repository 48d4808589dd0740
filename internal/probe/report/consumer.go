// Package report turns the records and aggregations of either engine into a script's output.
package report

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/tracing"
	"github.com/cqct/cqct/internal/show"
)

// A Consumer carries out what clauses leave for the tracer to do.
type Consumer struct {
	Config
	Program *tracing.Program

	// Failed says that a fault has ended a script of SystemTap's.
	Failed bool

	out     *bufio.Writer
	opened  *os.File // by freopen
	err     error
	started bool           // the heading is out
	depth   map[uint32]int // of each thread, for flowindent
	tables  map[*tracing.Agg]*Table

	held     map[int64]*speculation
	specLost int64
	kept     [][]byte // under the ring policy
	size     int64    // of those, or of all so far under the fill policy
}

// A Config connects a Consumer to the world.
type Config struct {
	Out      io.Writer
	Terminal bool // Out is one, and must not be sent a traced program's control characters
	Warn     func(text string)
	Symbols  Symbols

	Sync    func()        // brings the aggregations up to date
	Cleared func()        // an aggregation has been cleared or truncated
	Stopped func(tid int) // a thread has called stop
	End     func()        // tracing must end

	// Tap, if it is not nil, gets each record that is not a fault's, and nothing is printed for that.
	Tap func(probe *tracing.Probe, record []byte)
}

// New returns a consumer of a program's records.
func New(p *tracing.Program, config Config) *Consumer {
	return &Consumer{Config: config, Program: p, out: bufio.NewWriterSize(config.Out, 1<<16),
		depth: map[uint32]int{}, tables: map[*tracing.Agg]*Table{}, held: map[int64]*speculation{}}
}

// Flush writes out what is waiting, and returns the first error of any write.
func (c *Consumer) Flush() error {
	if c.err = cmp.Or(c.err, c.out.Flush()); c.err != nil {
		c.End()
	}
	return c.err
}

func (c *Consumer) print(format string, args ...any) { _, _ = fmt.Fprintf(c.out, format, args...) } // Flush reports
func (c *Consumer) write(s string)                   { _, _ = c.out.WriteString(s) }

func (c *Consumer) warn(format string, args ...any) {
	_ = c.Flush() // the error is kept
	c.Warn(show.Safe(fmt.Sprintf(format, args...)))
}

func (c *Consumer) safe(s string) string {
	if c.Terminal {
		return show.Safe(s)
	}
	return s
}

// A speculation is the records, or for SystemTap the text, that wait for a commit.
type speculation struct {
	records [][]byte
	text    []byte
	size    int64
}

// A cursor reads the actions of a record.
type cursor struct {
	*Consumer
	data []byte
}

func (r *cursor) word() int64 {
	n := int64(binary.LittleEndian.Uint64(r.data))
	r.data = r.data[8:]
	return n
}

func (r *cursor) next() (*tracing.Action, []Value) {
	a := r.Program.Actions[r.word()]
	values := make([]Value, len(a.Slots))
	for i, s := range a.Slots {
		size := s.Size
		if s.Kind == tracing.String {
			size = tracing.Align(int64(bytes.IndexByte(r.data, 0) + 1))
		}
		values[i], r.data = r.Decode(s, r.data[:size]), r.data[size:]
	}
	return a, values
}

// Record takes one record. It does not keep the slice.
func (c *Consumer) Record(data []byte) {
	if c.Tap != nil && binary.LittleEndian.Uint64(data[tracing.RecordHeader:]) != 0 {
		c.Tap(c.Program.Probes[binary.LittleEndian.Uint32(data[tracing.RecordProbe:])-1], data)
		return
	}
	policy := c.Program.Options["bufpolicy"]
	if policy == "" {
		c.record(data, true)
		return
	}
	room := c.Program.Options.Number("bufsize")
	switch c.size += int64(len(data)); {
	case policy == "ring":
		for c.kept = append(c.kept, bytes.Clone(data)); c.size > room; c.kept = c.kept[1:] {
			c.size -= int64(len(c.kept[0]))
		}
	case policy == "fill" && c.size > room:
		c.End()
	default:
		c.record(data, true)
	}
}

// Settle carries out the records that the ring policy has kept. From then on each is carried out at once.
func (c *Consumer) Settle() {
	delete(c.Program.Options, "bufpolicy")
	for _, data := range c.kept {
		c.record(data, true)
	}
	c.kept = nil
}

func (c *Consumer) record(data []byte, fresh bool) {
	field := func(at int) uint32 { return binary.LittleEndian.Uint32(data[at:]) }
	probe, r := c.Program.Probes[field(tracing.RecordProbe)-1], &cursor{c, data[tracing.RecordHeader:]}
	first := c.Program.Actions[binary.LittleEndian.Uint64(r.data)]
	switch {
	case first.ID == 0:
		_, fault, value, note := r.word(), r.word(), r.word(), r.word()
		c.fault(probe, ir.Fault(fault), value, c.Program.Notes[note], r.data)
		return
	case first.Name == "speculate":
		if _, id := r.next(); fresh {
			if s := c.hold(id[0].N, len(data)); s != nil {
				s.records = append(s.records, bytes.Clone(data))
			}
			return
		}
	}
	// A clause that only commits or discards has no line of its own.
	headed := false
	for len(r.data) > 0 {
		a, values := r.next()
		if !headed && a.Name != "commit" && a.Name != "discard" {
			headed = true
			c.head(probe, field(tracing.RecordCPU), field(tracing.RecordThread))
		}
		c.act(a, values, int(field(tracing.RecordThread)))
	}
	if headed && !c.quiet() {
		c.write("\n")
	}
}

func (c *Consumer) quiet() bool { return c.Program.Stap || c.Program.Options.Has("quiet") }

func (c *Consumer) head(p *tracing.Probe, cpu, thread uint32) {
	if c.quiet() && !c.Program.Options.Has("flowindent") {
		return
	}
	if !c.Program.Options.Has("flowindent") {
		if !c.started {
			c.print("%3s %6s %32s\n", "CPU", "ID", "FUNCTION:NAME")
		}
		c.started = true
		c.print("%3d %6d %32s ", cpu, p.ID, c.safe(p.Function+":"+p.Name))
		return
	}
	if !c.started {
		c.print("%3s %-41s\n", "CPU", "FUNCTION")
	}
	c.started = true
	in, out, text := " -> ", " <- ", " | "+p.Function+":"+p.Name
	if p.Provider == "syscall" {
		in, out = " => ", " <= "
	}
	indent := c.depth[thread]
	switch p.Name {
	case "entry":
		text, c.depth[thread] = in+p.Function, indent+2
	case "return":
		indent = max(indent-2, 0)
		text, c.depth[thread] = out+p.Function, indent
	}
	c.print("%3d %-41s ", cpu, strings.Repeat(" ", indent)+c.safe(text))
}

// hold makes room in a speculation, and returns nil if there is none.
func (c *Consumer) hold(id int64, size int) *speculation {
	if id <= 0 || id > c.Program.Options.Number("nspec") {
		return nil
	}
	if c.held[id] == nil {
		c.held[id] = &speculation{}
	}
	if s := c.held[id]; s.size+int64(size) <= c.Program.Options.Number("specsize") {
		s.size += int64(size)
		return s
	}
	c.specLost++
	return nil
}

func (c *Consumer) act(a *tracing.Action, values []Value, thread int) {
	switch a.Name {
	case "printf":
		c.write(c.format(a.Format, values, c.safe))
	case "warn":
		c.warn("%s", strings.TrimSuffix(c.format(a.Format, values, show.Safe), "\n"))
	case "trace":
		c.trace(values[0])
	case "tracemem":
		c.dump(values[0].Bytes[:min(uint64(values[1].N), uint64(values[0].Type.Len))])
	case "print":
		c.object(values[0].N, values[1])
	case "system":
		c.system(a, values)
	case "freopen":
		c.reopen(c.format(a.Format, values, func(s string) string { return s }))
	case "setopt":
		text := values[0].S
		if len(values) > 1 {
			text += "=" + values[1].S
		}
		if err := c.Program.Options.Set(text, true); err != nil {
			c.warn("%s: %v", a.Pos, err)
		}
	case "stop":
		c.Stopped(thread)
	case "hold":
		if s := c.hold(values[0].N, len(values[1].S)); s != nil {
			s.text = append(s.text, values[1].S...)
		}
	case "commit", "discard":
		s := c.held[values[0].N]
		if delete(c.held, values[0].N); s != nil && a.Name == "commit" {
			c.write(c.safe(string(s.text)))
			for _, data := range s.records {
				c.record(data, false)
			}
		}
	case "printa", "clear", "trunc", "normalize", "denormalize":
		c.onAggregations(a, values)
	}
}

func (c *Consumer) reopen(path string) {
	_ = c.Flush() // the error is kept
	var next *os.File
	if path != "" {
		var err error
		if next, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
			c.warn("freopen: %v", err)
			return
		}
	}
	if c.opened != nil {
		c.err = cmp.Or(c.err, c.opened.Close())
	}
	if c.opened = next; next != nil {
		c.out.Reset(next)
	} else {
		c.out.Reset(c.Out)
	}
}

// Cause words a fault. The text is its Note's, or a script's own.
func Cause(f ir.Fault, value int64, text string) string {
	cause := map[ir.Fault]string{ir.BadAddr: fmt.Sprintf("invalid address (%#x)", uint64(value)), ir.IllegalOp: "illegal operation", ir.DivZero: "divide-by-zero",
		ir.NoScratch: "out of scratch space", ir.BadSize: fmt.Sprintf("invalid size (%d)", value), ir.BadIndex: fmt.Sprintf("index out of bounds (%d)", value),
		ir.TupleOverflow: "the array is full; declare it larger, as in global a[100000]"}[f]
	if cause != "" && text != "" {
		cause += ": "
	}
	return cause + text
}

func (c *Consumer) fault(p *tracing.Probe, f ir.Fault, value int64, note tracing.Note, message []byte) {
	message, _, _ = bytes.Cut(message, []byte{0})
	if !c.Failed {
		c.warn("error on probe ID %d (%s): %s at %s", p.ID, p, Cause(f, value, cmp.Or(string(message), note.Text)), note.Pos)
	}
	c.Failed = c.Program.Stap
}

// Lost reports n losses of a kind, such as "dynamic variable drop".
func (c *Consumer) Lost(n int64, what, after string) {
	if n == 1 {
		c.warn("1 %s%s", what, after)
	} else if n > 1 {
		c.warn("%d %ss%s", n, what, after)
	}
}

// Losses reports what the consumer itself has dropped since it was last called.
func (c *Consumer) Losses() {
	c.Lost(c.specLost, "speculative drop", "")
	c.specLost = 0
}

// Finish prints the aggregations that no printa has, and closes what freopen opened.
func (c *Consumer) Finish(unprinted bool) error {
	if c.Sync(); unprinted && !c.Program.Stap {
		c.write("\n")
		for _, a := range c.Program.Aggs {
			if t := c.tables[a]; t != nil && !t.printed {
				c.rows(nil, []*Table{t})
			}
		}
	}
	c.reopen("")
	return c.err
}
