package target

import (
	"debug/elf"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A Command says how to launch a program.
type Command struct {
	Argv []string
	Env  []string // nil for ours
	Dir  string
	ASLR bool

	// Files are its standard streams; a nil one is ours.
	Files [3]*os.File
}

// ParseMaps reads Linux's /proc/PID/maps.
func ParseMaps(text string) (all []Mapping) {
	for line := range strings.Lines(text) {
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(f) < 5 || len(f[1]) != 4 {
			continue
		}
		low, high, _ := strings.Cut(f[0], "-")
		m := Mapping{Read: f[1][0] == 'r', Write: f[1][1] == 'w', Exec: f[1][2] == 'x', Shared: f[1][3] == 's'}
		m.Start, _ = strconv.ParseUint(low, 16, 64)
		m.End, _ = strconv.ParseUint(high, 16, 64)
		m.Offset, _ = strconv.ParseUint(f[2], 16, 64)
		if len(f) > 5 {
			m.Path = strings.TrimLeft(f[5], " ")
		}
		if f[3] != "00:00" {
			m.File.Device = f[3]
			m.File.Inode, _ = strconv.ParseUint(f[4], 10, 64)
		}
		all = append(all, m)
	}
	return all
}

// CodeBias returns how far an ELF file has been moved, if m maps some of its code.
func (m Mapping) CodeBias(segments []*elf.Prog) (bias uint64, ok bool) {
	for _, s := range segments {
		if s.Type == elf.PT_LOAD && s.Flags&elf.PF_X != 0 && m.Offset < s.Off+s.Filesz && s.Off < m.Offset+m.End-m.Start {
			return m.Start - m.Offset + s.Off - s.Vaddr, true
		}
	}
	return 0, false
}

// StatusField returns a field of Linux's /proc/PID/status, or "".
func StatusField(status, key string) string {
	_, rest, _ := strings.Cut(status, "\n"+key+":\t")
	line, _, _ := strings.Cut(rest, "\n")
	return line
}

// Disposition reports, from that text, whether a process has a handler for a signal, and whether it would die of it.
func Disposition(status string, signal int) (caught, fatal bool) {
	has := func(key string) bool {
		set, _ := strconv.ParseUint(StatusField(status, key), 16, 64)
		return set>>(signal-1)&1 != 0
	}
	harmless := []int{17, 18, 19, 20, 21, 22, 23, 28} // SIGCHLD, those of job control, SIGURG and SIGWINCH
	return has("SigCgt"), status != "" && !has("SigCgt") && !has("SigIgn") && !slices.Contains(harmless, signal)
}
