// Package profile finds where a program's time goes, by sampling its stacks or counting its calls.
package profile

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/debuginfo"
)

// A Profile is plain data: it has no addresses, so those of different processes can be merged.
type Profile struct {
	Command  string        `json:"command"`
	Event    string        `json:"event"` // "cpu", "wall", or a counter such as "cycles"
	Unit     string        `json:"unit"`  // of a Stack's Weight: "nanoseconds" or "count"
	Duration time.Duration `json:"duration"`
	Lost     int64         `json:"lost"` // samples
	Frames   []Frame       `json:"frames"`
	Stacks   []Stack       `json:"stacks"`
	Arcs     []Arc         `json:"arcs,omitempty"`
	Notes    []string      `json:"notes,omitempty"`

	// Child is a program that was launched for the profile. It has yet to be waited for, and may still be running.
	Child int `json:"-"`

	frames map[Frame]int
	stacks map[string]int
	arcs   map[[2]int]int
}

// A Frame is a line of a function.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Module   string `json:"module,omitempty"`
	Inlined  bool   `json:"inlined,omitempty"`
}

// A Stack is the samples that had the same frames, which are indexes of the profile's, innermost first.
type Stack struct {
	Frames  []int `json:"frames"`
	Samples int64 `json:"samples"`
	Weight  int64 `json:"weight"`
}

// An Arc is the calls from one frame to the function of another.
type Arc struct {
	Caller int   `json:"caller"`
	Callee int   `json:"callee"`
	Calls  int64 `json:"calls"`
}

// Frames that stand for no function.
const (
	truncated = "[truncated]" // the callers that could not be found
	inKernel  = "[kernel]"
	unknown   = "[unknown]"
	counting  = "[counting]" // our own counters
)

const nanoseconds = "nanoseconds"

// New returns an empty profile of the time on a clock.
func New(command, event string) *Profile {
	return &Profile{Command: command, Event: event, Unit: nanoseconds, Frames: []Frame{}, Stacks: []Stack{}}
}

// index builds the tables that a profile does not carry when it is encoded.
func (p *Profile) index() {
	if p.frames != nil {
		return
	}
	p.frames, p.stacks, p.arcs = map[Frame]int{}, map[string]int{}, map[[2]int]int{}
	for i, f := range p.Frames {
		p.frames[f] = i
	}
	for i, s := range p.Stacks {
		p.stacks[stackKey(s.Frames)] = i
	}
	for i, a := range p.Arcs {
		p.arcs[[2]int{a.Caller, a.Callee}] = i
	}
}

func stackKey(frames []int) string {
	key := make([]byte, 0, 2*len(frames))
	for _, f := range frames {
		key = binary.AppendUvarint(key, uint64(f))
	}
	return string(key)
}

// intern returns the position of the element that has a key, adding fresh if there is none.
func intern[K comparable, V any](index map[K]int, all *[]V, key K, fresh V) int {
	i, ok := index[key]
	if !ok {
		i, index[key], *all = len(*all), len(*all), append(*all, fresh)
	}
	return i
}

func (p *Profile) frame(f Frame) int {
	p.index()
	return intern(p.frames, &p.Frames, f, f)
}

// add takes over frames.
func (p *Profile) add(frames []int, samples, weight int64) {
	p.index()
	i := intern(p.stacks, &p.Stacks, stackKey(frames), Stack{Frames: frames})
	p.Stacks[i].Samples += samples
	p.Stacks[i].Weight += weight
}

func (p *Profile) addArc(caller, callee Frame, calls int64) {
	a := Arc{Caller: p.frame(caller), Callee: p.frame(callee)}
	i := intern(p.arcs, &p.Arcs, [2]int{a.Caller, a.Callee}, a)
	p.Arcs[i].Calls += calls
}

func (p *Profile) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, text) {
		p.Notes = append(p.Notes, text)
	}
}

// Merge adds another profile of the same event, taken at the same time.
func (p *Profile) Merge(o *Profile) error {
	if p.Event != o.Event {
		return fmt.Errorf("cannot merge a profile of %s with one of %s", o.Event, p.Event)
	}
	for _, s := range o.Stacks {
		frames := make([]int, len(s.Frames))
		for i, f := range s.Frames {
			frames[i] = p.frame(o.Frames[f])
		}
		p.add(frames, s.Samples, s.Weight)
	}
	for _, a := range o.Arcs {
		p.addArc(o.Frames[a.Caller], o.Frames[a.Callee], a.Calls)
	}
	for _, text := range o.Notes {
		p.note("%s", text)
	}
	p.Command, p.Unit, p.Duration, p.Lost = cmp.Or(p.Command, o.Command), o.Unit, max(p.Duration, o.Duration), p.Lost+o.Lost
	return nil
}

// Total returns the number of samples and their weight.
func (p *Profile) Total() (samples, weight int64) {
	for _, s := range p.Stacks {
		samples, weight = samples+s.Samples, weight+s.Weight
	}
	return samples, weight
}

// Warnings returns all that a reader should know before trusting the figures.
func (p *Profile) Warnings() []string {
	all := slices.Clone(p.Notes)
	if p.Lost > 0 {
		all = append(all, fmt.Sprintf("%d samples were lost because they came faster than they were read; lower -F or --stack", p.Lost))
	}
	var cut int64
	for _, s := range p.Stacks {
		if slices.ContainsFunc(s.Frames, func(f int) bool { return p.Frames[f].Function == truncated }) {
			cut += s.Samples
		}
	}
	if samples, _ := p.Total(); cut*100 > samples {
		all = append(all, fmt.Sprintf("%d of %d stacks could not be followed to their end, and start with %s", cut, samples, truncated))
	}
	if advice := p.adviceOnNames(); advice != "" {
		all = append(all, advice)
	}
	return all
}

// frameAt describes a place. Code with no name goes by that of its file.
func frameAt(place *debuginfo.Place) Frame {
	f := Frame{Function: place.Name(), File: place.File(), Inlined: place.Outer != nil}
	if _, f.Line = place.Line(); place.Module != nil {
		f.Module = place.Module.Name()
	}
	switch {
	case place.Guess:
		f.Function += " [guess]"
	case f.Function != "":
	case f.Module == "":
		f.Function = unknown
	case f.Module[0] == '[':
		f.Function = f.Module
	default:
		f.Function = "[" + f.Module + "]"
	}
	return f
}

// called describes the function that was really called at a place, and the line of it.
func called(place *debuginfo.Place) Frame { return frameAt(place.Outermost()) }
