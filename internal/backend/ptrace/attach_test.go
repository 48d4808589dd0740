//go:build linux && amd64

package ptrace

import (
	"strings"
	"testing"
)

// Yama is a setting of the whole machine, so its cases are given as facts.
func TestRefusalNamesItsCause(t *testing.T) {
	for want, f := range map[string]facts{
		"PR_SET_PTRACER":          {tracer: "0", yama: "1"},
		"only root":               {tracer: "0", yama: "2"},
		"until the machine":       {tracer: "0", yama: "3"},
		"process 77 is tracing":   {tracer: "77", yama: "1"},
		"belongs to another user": {tracer: "0", foreign: true},
		"CAP_SYS_PTRACE":          {tracer: "0", yama: "0"},
	} {
		if got := refusal(f); !strings.Contains(got, want) {
			t.Errorf("%+v: %q lacks %q", f, got, want)
		}
	}
}
