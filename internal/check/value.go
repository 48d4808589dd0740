package check

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch/x86"
)

// A store that is guilty may have done its job, with a wrong value that another line gave it: total = sum, or total += pending.

// relays reports whether a suspect may have stored what another line made. It has not
// if its own line computes the value from constants and from what the field held.
func (v *interval) relays(s *suspect) bool {
	if s.depth > 0 || s.foreign || len(s.instructions) == 0 { // a call such as memset or free is wrong by where it writes
		return false
	}
	store := s.instructions[0]
	m := v.t.Program.ModuleAt(store)
	if m == nil {
		return true
	}
	if m.PlaceAt(store).Exact().Outer != nil && len(s.stack[0].Args) > 0 && v.habits.isNewCall(s) { // a constant may be the caller's
		return true
	}
	function, ok := m.Frames().Function(store - m.Bias)
	if !ok {
		return true
	}
	in, err := x86.Decode(m.File.At(store-m.Bias), store, 64)
	code, size := m.File.At(function.Low), store-m.Bias-function.Low+uint64(in.Len)
	if err != nil || uint64(len(code)) < size {
		return true
	}
	sources, ok := x86.Sources(code[:size], function.Low+m.Bias)
	return !ok || slices.ContainsFunc(sources, func(from x86.Source) bool {
		if from.PC == 0 {
			return from.Global == 0 || v.writable(from.Global)
		}
		file, line := m.PlaceAt(from.PC).Exact().Line()
		return line != 0 && !s.source.sameLine(source{file: file, line: line})
	})
}

// isNewCall reports whether the call in which a suspect was made is from a line that led to no store in the good intervals.
func (h *habits) isNewCall(s *suspect) bool {
	if len(s.stack) < 2 {
		return false
	}
	call := fmt.Sprintf("%s:%d ", filepath.Base(s.stack[1].File), s.stack[1].Line)
	for path := range h.paths {
		if strings.Contains(path, call) {
			return false
		}
	}
	return true
}
