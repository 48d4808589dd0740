package qemutest

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/disasm"
)

// judge runs the trial, and says all that is wrong.
func (t *trial) judge(m *machine, limit time.Duration, r *Result) (wrong []string, pc uint64) {
	signal, pc, err := m.runTo(limit, t.end, t.back)
	if err != nil {
		return []string{err.Error()}, 0
	}
	for _, reg := range t.Registers {
		if theirs, ok := m.regs.Find(reg.Name); ok && theirs.Offset < len(m.state) && (reg.Number <= t.PC || reg.Name == t.flags || reg.Name == "hi" || reg.Name == "lo") {
			r.Regs[reg.Name] = "0x" + strconv.FormatUint(m.number(reg.Name), 16)
		}
	}
	switch {
	case pc > t.end && (pc < t.back || pc == t.back && t.Call == nil):
		return []string{fmt.Sprintf("it jumped %d bytes past its end", pc-t.start-uint64(len(t.Code)))}, 0
	case signal != t.fault && signal != 0 && t.fault != 0:
		return []string{fmt.Sprintf("it received %s, not %s", arch.SignalName(signal), arch.SignalName(t.fault))}, pc
	case signal != t.fault && signal != 0:
		return []string{"it received " + arch.SignalName(signal)}, pc
	case signal != t.fault:
		wrong = append(wrong, "it did not receive "+arch.SignalName(t.fault))
	case signal == 0 && t.Call != nil && pc != t.back:
		return []string{"it ran off its end without returning"}, 0
	}
	for _, c := range t.checks {
		wrong = append(wrong, c.compare(m, r)...)
	}
	for _, name := range slices.Sorted(maps.Keys(t.ExpectMem)) {
		want := t.ExpectMem[name]
		if got, err := m.read(t.buffers[name], len(want)); err != nil {
			wrong = append(wrong, err.Error())
		} else if !bytes.Equal(got, want) {
			at := 0
			for got[at] == want[at] {
				at++
			}
			from, to := at&^15, min(at&^15+32, len(want))
			wrong = append(wrong, fmt.Sprintf("%s differs at byte %d; from byte %d:\n  expected % x\n  actual   % x", name, at, from, want[from:to], got[from:to]))
		}
	}
	return wrong, 0
}

func (c *check) compare(m *machine, r *Result) []string {
	got, err := m.getView(c.view)
	if err != nil {
		return []string{err.Error()}
	}
	if !strings.Contains(c.name, " ") {
		r.Regs[c.name] = "0x" + cmp.Or(strings.TrimLeft(spell(got), "0x"), "0")
	}
	got = got[:len(c.bits)]
	differ, mask := make([]byte, len(got)), ""
	for i := range differ {
		if differ[i] = got[i] ^ c.bits[i]; c.mask != nil {
			differ[i], mask = differ[i]&c.mask[i], "\n  mask     "+spell(c.mask[:len(got)])
		}
	}
	if bytes.Equal(differ, make([]byte, len(differ))) {
		return nil
	}
	return []string{fmt.Sprintf("%s:\n  expected %s\n  actual   %s%s\n  differ   %s", c.name, spell(c.bits), spell(got), mask, spell(differ))}
}

// listing disassembles the code: its start, or what is around the instruction that faulted.
func (t *trial) listing(pc uint64) string {
	const most = 40
	code := t.Code
	if t.program != nil {
		code = t.program.code(t.Call.function)
	}
	var lines []string
	first := 0
	for at := 0; at < len(code) && len(lines) < first+most || pc-t.start < uint64(len(code)) && uint64(at) <= pc-t.start; {
		text, n := disasm.Text(t.Arch, code[at:], uint64(at), t.thumb, nil)
		mark := "  "
		if t.start+uint64(at) == pc {
			mark, first = "=>", max(len(lines)-most/2, 0)
		}
		lines, at = append(lines, fmt.Sprintf("%s %4x:  %-16x  %s\n", mark, at, code[at:at+n], text)), at+n
	}
	return strings.Join(lines[first:], "")
}
