package generated

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/target"
)

// A perfMap is the file in which a JIT lists its code for Linux's perf. Where lines overlap, the later one holds.
type perfMap struct {
	path  string
	size  int64
	whole int64 // how much of it is lines that have their end
	pages map[uint64][]*mapped
	large []*mapped
}

type mapped struct {
	start, size uint64
	name        string
	line        int64
}

// PerfMapOf returns where a live process would keep its map, by the root and the id that it sees.
func PerfMapOf(pid int) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if ids := strings.Fields(target.StatusField(string(status), "NSpid")); len(ids) > 1 {
		return fmt.Sprintf("/proc/%d/root/tmp/perf-%s.map", pid, ids[len(ids)-1])
	}
	return fmt.Sprintf("/tmp/perf-%d.map", pid)
}

func (c *Code) readPerfMap() {
	m := &c.perf
	if m.path == "" {
		if m.path = c.PerfMap; m.path == "" {
			m.path = PerfMapOf(c.Pid)
		}
	}
	info, err := os.Stat(m.path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == m.size {
		return
	}
	f, err := os.Open(m.path)
	if err != nil {
		return
	}
	defer func() { _ = f.Close() }()
	if info.Size() < m.size || m.pages == nil {
		*m = perfMap{path: m.path, pages: map[uint64][]*mapped{}}
	}
	text := make([]byte, info.Size()-m.whole)
	n, _ := f.ReadAt(text, m.whole) // what is missing is read next time
	m.size = m.whole + int64(n)
	for line := range strings.Lines(string(text[:n])) {
		if m.add(strings.TrimPrefix(line, "\ufeff")); strings.HasSuffix(line, "\n") {
			m.whole += int64(len(line))
		}
	}
}

func hex(s string) (uint64, error) {
	return strconv.ParseUint(strings.TrimPrefix(strings.ToLower(s), "0x"), 16, 64)
}

// add takes "START SIZE NAME". Like perf, it passes over any other line.
func (m *perfMap) add(line string) {
	f := strings.Fields(line)
	if len(f) < 3 {
		return
	}
	start, badStart := hex(f[0])
	size, badSize := hex(f[1])
	e := &mapped{start, size, strings.Join(f[2:], " "), m.whole}
	switch {
	case badStart != nil || badSize != nil:
	case size > 1<<20:
		m.large = append(m.large, e)
	default:
		for page := start / target.PageSize; page <= (start+size)/target.PageSize; page++ {
			m.pages[page] = append(m.pages[page], e)
		}
	}
}

func (m *perfMap) at(pc uint64) (found *mapped) {
	for _, list := range [][]*mapped{m.large, m.pages[pc/target.PageSize]} {
		for _, e := range list {
			if pc-e.start < e.size && (found == nil || e.line >= found.line) {
				found = e
			}
		}
	}
	return found
}
