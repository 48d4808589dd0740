package format

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/cqct/cqct/internal/automata"
)

type mnrlFile struct {
	ID    string     `json:"id"`
	Nodes []mnrlNode `json:"nodes"`
}

type mnrlNode struct {
	ID           string       `json:"id"`
	Type         string       `json:"type"`
	Enable       string       `json:"enable"`
	Report       bool         `json:"report"`
	ReportEnable string       `json:"reportEnable,omitempty"`
	Inputs       []mnrlPort   `json:"inputDefs"`
	Outputs      []mnrlOutput `json:"outputDefs"`
	Attributes   struct {
		ReportID  any    `json:"reportId,omitempty"`
		SymbolSet any    `json:"symbolSet,omitempty"`
		Latched   *bool  `json:"latched,omitempty"`
		Threshold int64  `json:"threshold,omitempty"`
		Mode      string `json:"mode,omitempty"`
		GateType  string `json:"gateType,omitempty"`
	} `json:"attributes"`
}

type mnrlPort struct {
	PortID string `json:"portId"`
	Width  int    `json:"width"`
}

type mnrlOutput struct {
	mnrlPort
	Activate []mnrlLink `json:"activate"`
}

type mnrlLink struct {
	ID     string `json:"id"`
	PortID string `json:"portId"`
}

var (
	mnrlStarts = [...]string{"onActivateIn", "onStartAndActivateIn", "always", "onLast"}
	mnrlModes  = [...]string{"trigger", "high", "rollover"}
	mnrlGates  = [...]string{"and", "or", "nand", "nor", "not"}
)

// DecodeJSON reads one JSON value, keeping numbers as written. An error has its line and column.
func DecodeJSON(text []byte, v any) error {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	err := d.Decode(v)
	offset := int64(len(text))
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = e.Offset
	} else if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		offset, err = e.Offset, fmt.Errorf("%s cannot be a JSON %s", cmp.Or(e.Field, "the file"), e.Value)
	} else if err != nil {
		err = errors.New("the JSON ends too soon")
	} else if offset = d.InputOffset(); len(bytes.TrimSpace(text[offset:])) > 0 {
		err = errors.New("there is more after the JSON value")
	} else {
		return nil
	}
	before := text[:min(offset, int64(len(text)))]
	return fmt.Errorf("line %d, column %d: %w", bytes.Count(before, []byte("\n"))+1, len(before)-bytes.LastIndexByte(before, '\n')-1, err)
}

// ReadMNRL reads an MNRL network. A state with several output ports becomes one element a port, called ID.PORT.
func ReadMNRL(text []byte, warn func(string)) (*automata.Network, error) {
	var file mnrlFile
	if err := DecodeJSON(text, &file); err != nil {
		return nil, err
	}
	l := newLinker(warn)
	l.net.Name = file.ID
	parts := map[string][]string{}
	for _, node := range file.Nodes {
		if sets, ok := node.Attributes.SymbolSet.(map[string]any); ok && len(sets) > 1 {
			for _, port := range slices.Sorted(maps.Keys(sets)) {
				parts[node.ID] = append(parts[node.ID], node.ID+"."+port)
			}
		}
	}
	for _, node := range file.Nodes {
		if err := node.addTo(l, parts); err != nil {
			return nil, fmt.Errorf("node %q: %w", node.ID, err)
		}
	}
	return l.finish()
}

func (node *mnrlNode) addTo(l *linker, parts map[string][]string) error {
	e, err := node.element()
	if err != nil {
		return err
	}
	sets, labelled := node.Attributes.SymbolSet.(map[string]any)
	if !labelled {
		sets = map[string]any{"": node.Attributes.SymbolSet}
	}
	for _, out := range node.Outputs {
		if _, known := sets[out.PortID]; labelled && !known && len(out.Activate) > 0 {
			return fmt.Errorf("output port %q has no symbol set", out.PortID)
		}
	}
	for k, port := range slices.Sorted(maps.Keys(sets)) {
		if e.Kind == automata.STE {
			text, _ := sets[port].(string)
			if e.Set, err = parseSymbols(text); err != nil {
				return err
			}
		}
		if len(sets) > 1 {
			e.ID = parts[node.ID][k]
		}
		from, err := l.add(e)
		if err != nil {
			return err
		}
		for _, out := range node.Outputs {
			if labelled && out.PortID != port {
				continue
			}
			for _, to := range out.Activate {
				if parts[to.ID] == nil {
					l.links = append(l.links, link{from, to.ID, to.PortID})
				}
				for _, id := range parts[to.ID] {
					l.links = append(l.links, link{from, id, to.PortID})
				}
			}
		}
	}
	return nil
}

// element returns all of a node but its symbols and edges.
func (node *mnrlNode) element() (automata.Element, error) {
	a := &node.Attributes
	e := automata.Element{ID: node.ID, Report: node.Report}
	if e.Report && a.ReportID != nil {
		e.Code = fmt.Sprint(a.ReportID)
	}
	start, err1 := among("enable", node.Enable, mnrlStarts[:])
	when, err2 := among("reportEnable", node.ReportEnable, []string{"always", "onLast"})
	e.ReportLast, e.OnlyLast = when == 1, automata.Start(start) == automata.LastByte
	var i int
	var err error
	switch node.Type {
	case "hState", "state":
		e.Start, e.OnlyLast, e.Latch = automata.Start(start), false, a.Latched != nil && *a.Latched
	case "upCounter":
		i, err = among("mode", a.Mode, mnrlModes[:])
		e.Kind, e.Target, e.Mode = automata.Counter, a.Threshold, automata.Mode(i)
	case "boolean":
		i, err = among("gateType", cmp.Or(a.GateType, "missing"), mnrlGates[:])
		e.Kind = automata.And + automata.Kind(i)
	default:
		err = fmt.Errorf("type is %q; it must be one of hState, state, upCounter, boolean", node.Type)
	}
	return e, cmp.Or(err1, err2, err)
}

// WriteMNRL writes a network as MNRL.
func WriteMNRL(w io.Writer, n *automata.Network) error {
	n = n.Clone()
	for i := range int32(len(n.Elements)) {
		if e := &n.Elements[i]; e.OnlyLast && e.Kind == automata.STE {
			out := e.Out
			if e.Out, e.OnlyLast, e.Latch, e.ReportLast = nil, false, false, true; len(out) > 0 {
				behindGate(n, i).Out = out
			}
		}
	}
	file := mnrlFile{n.Name, make([]mnrlNode, len(n.Elements))}
	for i, e := range n.Elements {
		node := &file.Nodes[i]
		node.ID, node.Report, node.Enable, node.Inputs = e.ID, e.Report, mnrlStarts[e.Start], []mnrlPort{}
		if e.OnlyLast {
			node.Enable = "onLast"
		}
		if e.ReportLast {
			node.ReportEnable = "onLast"
		}
		a := &node.Attributes
		a.ReportID = e.Code
		if number, err := strconv.Atoi(e.Code); err == nil && strconv.Itoa(number) == e.Code {
			a.ReportID = number
		}
		switch e.Kind {
		case automata.STE:
			node.Type, node.Inputs, a.SymbolSet, a.Latched = "hState", []mnrlPort{{"i", 1}}, spellSymbols(e.Set), &e.Latch
		case automata.Counter:
			node.Type, node.Inputs, a.Threshold, a.Mode = "upCounter", []mnrlPort{{"cnt", 1}, {"rst", 1}}, e.Target, mnrlModes[e.Mode]
		default:
			node.Type, a.GateType = "boolean", mnrlGates[e.Kind-automata.And]
		}
	}
	for i, e := range n.Elements {
		out := mnrlOutput{mnrlPort{"o", 1}, []mnrlLink{}}
		for _, edge := range e.Out {
			to, port := &file.Nodes[edge.To], "i"
			switch to.Type {
			case "upCounter":
				port = counterPort(edge)
			case "boolean":
				port = "b" + strconv.Itoa(len(to.Inputs))
				to.Inputs = append(to.Inputs, mnrlPort{port, 1})
			}
			out.Activate = append(out.Activate, mnrlLink{to.ID, port})
		}
		file.Nodes[i].Outputs = []mnrlOutput{out}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(file)
}
