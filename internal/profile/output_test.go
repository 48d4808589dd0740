package profile

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

const hostile = `</script><img src=x onerror="document.title='run'">$DATA`

func example() *Profile {
	p := New("<b>app</b>", "cpu")
	for stack, samples := range map[string]int64{"burn|shallow|main": 50, "burn|compare|qsort|main": 30, "burn|deep|deep|main": 15, hostile + "|main": 5} {
		var frames []int
		for name := range strings.SplitSeq(stack, "|") {
			frames = append(frames, p.frame(Frame{Function: name, Inlined: name == "compare"}))
		}
		p.add(frames, samples, samples*1e6)
	}
	return p
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPprof(t *testing.T) {
	t.Parallel()
	f, err := os.Create(filepath.Join(t.TempDir(), "p.pb.gz"))
	check(t, err)
	check(t, errors.Join(example().WritePprof(f), f.Close()))
	out := testbed.Run(t, "", "go", "tool", "pprof", "-top", f.Name())
	for _, want := range []string{`95ms 95.00% .* burn`, `15ms 15.00%  deep`, `30.00%  compare \(inline\)`} {
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("pprof's table lacks %s:\n%s", want, out)
		}
	}
}
