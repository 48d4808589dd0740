package format

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/automata"
)

// ReadANML reads a flat ANML network.
func ReadANML(text []byte, warn func(string)) (*automata.Network, error) {
	d := xml.NewDecoder(bytes.NewReader(text))
	// Symbol sets are held to ASCII, so a declared encoding cannot change them.
	d.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	r := anmlReader{linker: newLinker(warn), current: -1}
	for {
		token, err := d.Token()
		if errors.Is(err, io.EOF) {
			return r.finish()
		} else if err != nil {
			return nil, err
		}
		switch t := token.(type) {
		case xml.StartElement:
			if r.tag = t; t.Name.Local == "description" || t.Name.Local == "layout" {
				err = d.Skip()
			} else {
				err = r.open()
			}
		case xml.EndElement:
			if _, ok := anmlKind(t.Name.Local); ok {
				r.current = -1
			}
		}
		if err != nil {
			line, _ := d.InputPos()
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

type anmlReader struct {
	*linker
	tag     xml.StartElement
	current int32 // the element whose children are being read, or -1
}

func anmlTag(k automata.Kind) string {
	if k == automata.STE {
		return "state-transition-element"
	}
	return k.String()
}

func anmlKind(tag string) (automata.Kind, bool) {
	for k := automata.STE; k <= automata.Not; k++ {
		if anmlTag(k) == tag {
			return k, true
		}
	}
	return 0, false
}

// anmlEvent is how the names of an element's children end.
func anmlEvent(k automata.Kind) string {
	return [...]string{"match", "target", "high"}[min(k, automata.And)]
}

func (r *anmlReader) attr(name string) string {
	for _, a := range r.tag.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

func (r *anmlReader) open() error {
	name := r.tag.Name.Local
	if kind, ok := anmlKind(name); ok {
		e, err := r.element(kind)
		if err != nil {
			return fmt.Errorf("%s %q: %w", kind, e.ID, err)
		}
		r.current, err = r.add(e)
		return err
	}
	action, event, _ := strings.Cut(name, "-on-")
	switch {
	case name == "anml":
	case name == "automata-network":
		r.net.Name = cmp.Or(r.attr("id"), r.attr("name"))
	case r.current >= 0 && (action == "activate" || action == "report") && (event == "match" || event == "target" || event == "high"):
		e := &r.net.Elements[r.current]
		if event != anmlEvent(e.Kind) {
			r.tolerate(e.ID, fmt.Sprintf("has <%s> for <%s-on-%s>", name, action, anmlEvent(e.Kind)))
		}
		if action == "report" {
			e.Report, e.Code = true, r.attr("reportcode")
		} else {
			to, port, _ := strings.Cut(r.attr("element"), ":")
			r.links = append(r.links, link{r.current, to, port})
		}
	case strings.Contains(name, "macro") || strings.Contains(name, "library"):
		return fmt.Errorf("<%s>: ANML macros are not supported; flatten the network first", name)
	default:
		return fmt.Errorf("<%s> is not supported here", name)
	}
	return nil
}

var anmlStarts = [...]string{"none", "start-of-data", "all-input"}
var anmlModes = [...]string{"pulse", "latch", "roll"}

// among returns the index of a word in a list; the empty word is the first.
func among(what, word string, names []string) (int, error) {
	choices := map[string]int{}
	for i, name := range names {
		if word == "" || word == name {
			return i, nil
		}
		choices[name] = i
	}
	return choose(what, word, choices)
}

func (r *anmlReader) element(kind automata.Kind) (automata.Element, error) {
	e := automata.Element{ID: r.attr("id"), Kind: kind}
	var first error
	option := func(name string, names ...string) int {
		i, err := among(name, r.attr(name), names)
		first = cmp.Or(first, err)
		return i
	}
	e.OnlyLast = option("high-only-on-eod", "false", "true") == 1
	var err error
	switch kind {
	case automata.STE:
		e.Start, e.Latch = automata.Start(option("start", anmlStarts[:]...)), option("latch", "false", "true") == 1
		e.Set, err = parseSymbols(r.attr("symbol-set"))
	case automata.Counter:
		e.Mode = automata.Mode(option("at-target", anmlModes[:]...))
		if e.Target, err = strconv.ParseInt(strings.TrimSpace(r.attr("target")), 10, 64); err != nil {
			err = fmt.Errorf("target %q is not a number", r.attr("target"))
		}
	}
	return e, cmp.Or(first, err)
}

// WriteANML writes a network as ANML.
func WriteANML(out io.Writer, n *automata.Network) error {
	n = n.Clone()
	inputs := n.Inputs()
	for i := range int32(len(n.Elements)) {
		e := &n.Elements[i]
		if strings.Contains(e.ID, ":") {
			return fmt.Errorf("ANML does not allow the colon in the id %q", e.ID)
		}
		if e.Start == automata.LastByte {
			if len(inputs[i]) > 0 && !e.OnlyLast {
				return fmt.Errorf("ANML cannot say that state %q is enabled both by others and at the last byte", e.ID)
			}
			e.Start, e.OnlyLast = automata.EveryByte, true
		}
		if e.Report && e.ReportLast && !e.OnlyLast {
			gate := behindGate(n, i)
			e = &n.Elements[i]
			gate.ID, gate.Report, gate.Code, e.ID, e.Report = e.ID, true, e.Code, gate.ID, false
		}
	}
	w := bufio.NewWriter(out)
	var b bytes.Buffer
	attr := func(name, value string) {
		b.WriteString(" " + name + `="`)
		_ = xml.EscapeText(&b, []byte(value)) // a Buffer does not fail
		b.WriteByte('"')
	}
	b.WriteString("<anml version=\"1.0\">\n<automata-network")
	attr("id", n.Name)
	b.WriteString(">\n")
	for _, e := range n.Elements {
		b.WriteString("  <" + anmlTag(e.Kind))
		attr("id", e.ID)
		switch e.Kind {
		case automata.STE:
			if attr("symbol-set", spellSymbols(e.Set)); e.Start != automata.Never {
				attr("start", anmlStarts[e.Start])
			}
		case automata.Counter:
			attr("target", strconv.FormatInt(e.Target, 10))
			attr("at-target", anmlModes[e.Mode])
		}
		if e.Latch {
			attr("latch", "true")
		}
		if e.OnlyLast {
			attr("high-only-on-eod", "true")
		}
		b.WriteString(">\n")
		for _, edge := range e.Out {
			b.WriteString("    <activate-on-" + anmlEvent(e.Kind))
			if to := &n.Elements[edge.To]; to.Kind == automata.Counter {
				attr("element", to.ID+":"+counterPort(edge))
			} else {
				attr("element", to.ID)
			}
			b.WriteString("/>\n")
		}
		if e.Report {
			if b.WriteString("    <report-on-" + anmlEvent(e.Kind)); e.Code != "" {
				attr("reportcode", e.Code)
			}
			b.WriteString("/>\n")
		}
		b.WriteString("  </" + anmlTag(e.Kind) + ">\n")
		_, _ = b.WriteTo(w) // Flush has the error
	}
	b.WriteString("</automata-network>\n</anml>\n")
	_, _ = b.WriteTo(w)
	return w.Flush()
}

func counterPort(e automata.Edge) string {
	if e.Reset {
		return "rst"
	}
	return "cnt"
}
