package profile

import (
	"io"

	pprof "github.com/google/pprof/profile"
)

// WritePprof writes the compressed protocol buffer that pprof reads. Each arc is a stack of two frames, whose value is its calls.
func (p *Profile) WritePprof(w io.Writer) error {
	event := &pprof.ValueType{Type: p.Event, Unit: p.Unit}
	samples, weight := p.Total()
	out := &pprof.Profile{SampleType: []*pprof.ValueType{{Type: "samples", Unit: "count"}, event}, DefaultSampleType: p.Event,
		PeriodType: event, Period: weight / max(samples, 1), DurationNanos: int64(p.Duration), Comments: p.Warnings(),
		Mapping: []*pprof.Mapping{{ID: 1, File: p.Command, HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true}}}
	if len(p.Arcs) > 0 {
		out.SampleType, out.DefaultSampleType = append(out.SampleType, &pprof.ValueType{Type: "calls", Unit: "count"}), "calls"
	}
	functions, locations := map[Frame]int{}, map[string]int{}
	add := func(frames []int, values ...int64) {
		s := &pprof.Sample{Value: values[:len(out.SampleType)]}
		for n := 0; len(frames) > 0; frames = frames[n:] { // a location is a call with those inlined in it
			for n = 1; n < len(frames) && p.Frames[frames[n-1]].Inlined; {
				n++
			}
			at := intern(locations, &out.Location, stackKey(frames[:n]), &pprof.Location{ID: uint64(len(out.Location) + 1), Mapping: out.Mapping[0]})
			location := out.Location[at]
			for _, i := range frames[len(location.Line):n] {
				f := p.Frames[i]
				at := intern(functions, &out.Function, f.row(false), &pprof.Function{ID: uint64(len(out.Function) + 1), Name: f.Function, Filename: f.File})
				location.Line = append(location.Line, pprof.Line{Function: out.Function[at], Line: int64(f.Line)})
			}
			s.Location = append(s.Location, location)
		}
		out.Sample = append(out.Sample, s)
	}
	for _, s := range p.Stacks {
		add(s.Frames, s.Samples, s.Weight, 0)
	}
	for _, a := range p.Arcs {
		add([]int{a.Callee, a.Caller}, 0, 0, a.Calls)
	}
	return out.Write(w)
}
