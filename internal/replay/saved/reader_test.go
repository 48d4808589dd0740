package saved

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/agent"
	"github.com/cqct/cqct/internal/code/patch"
	"github.com/cqct/cqct/internal/target"
)

func read(data []byte) (*Run, error) { return Read("run.cqr", bytes.NewReader(data), int64(len(data))) }

// readAll unpacks all that a replay could ask for, and returns the first error.
func readAll(data []byte) error {
	r, err := read(data)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	for _, p := range r.Processes {
		l := p.Log()
		for pos := l.First(); pos < l.End(); pos++ {
			if e := l.At(pos); e.Err != nil {
				return e.Err
			}
			_, _ = l.At(pos).String(), l.ReadingsFrom(pos)
		}
		for _, start := range p.Starts {
			if _, _, err := start.Image.(*image).layout(); err != nil {
				return err
			}
			_, _ = p.PosAt(start.Time), l.PackedBefore(start.Pos)
		}
		if f, _, err := p.OpenModule(0, "", 0); err == nil {
			_ = f.Close()
		}
	}
	return nil
}

// A saved process has code of ours in it, and records of the agent. Saved runs take these for granted, though the room for readings may grow.
func TestLayouts(t *testing.T) {
	got := []int{patch.ClockUsed, patch.ClockReplaying, patch.ClockReadings, patch.ClockRoom, target.ArenaCode, target.ArenaSize, agent.Room}
	if want := []int{0, 8, 128, 119 << 10, 1 << 20, 5 << 18, 1 << 20}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v: a replay of an old file must go on using the old layout", got, want)
	}
}

func TestCutAnywhere(t *testing.T) {
	parts := ruleParts(true)
	whole, started, logged := slices.Concat(parts...), len(slices.Concat(parts[:7]...)), len(slices.Concat(parts[:8]...))
	for size := 1; size <= len(whole); size++ {
		r, err := read(whole[:size])
		if size < started {
			if err == nil || !strings.Contains(err.Error(), "run.cqr was cut short before") {
				t.Fatalf("%d bytes: %v", size, err)
			}
			continue
		}
		if err != nil || r.Cut != (size < len(whole)) {
			t.Fatalf("%d bytes: %v, %v", size, r, err)
		}
		if _, end := r.Processes[0].Span(); (end == 6) != (size >= logged) || end != 0 && end != 6 {
			t.Fatalf("%d bytes have %d events", size, end)
		}
	}
}

func TestDamageAnywhere(t *testing.T) {
	for at := range ruleFile() {
		data := ruleFile()
		data[at] ^= 1 << (at % 8)
		_, err := read(data)
		if _, damaged := errors.AsType[*Damaged](err); !damaged && at >= len(magic) || err == nil || !strings.HasPrefix(err.Error(), "run.cqr is ") {
			t.Fatalf("byte %d: %v", at, err)
		}
	}
}

// A file with no count of its parts is refused by what the others say. Only a module's file is named by none.
func TestPartMissingFromUncounted(t *testing.T) {
	const moduleFile = 4
	parts := ruleParts(true)
	for i := 1; i < len(parts)-1; i++ {
		_, err := read(slices.Concat(slices.Delete(slices.Clone(parts), i, i+1)...))
		if _, damaged := errors.AsType[*Damaged](err); !damaged && i != moduleFile {
			t.Errorf("without part %d: %v", i, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	parts := ruleParts(false)
	changed := func(part int, old, now string) []byte {
		all := slices.Clone(parts)
		all[part] = bytes.Replace(all[part], []byte(old), []byte(now), 1)
		return resealed(slices.Concat(all...))
	}
	remap := string(blob{}.n(9, ruleMapped, 0x4000, 1, 0x104022))
	for want, data := range map[string][]byte{
		"it is empty":                          nil,
		"is not a saved run; cqct record":      []byte("\x7fELF and some more"),
		"copied as text":                       bytes.ReplaceAll(ruleFile(), []byte("\r\n"), []byte("\n")),
		"of version 3, and this cqct opens":    append(fileHeader(3), ruleFile()[fileHeaderSize:]...),
		"it comes after the last":              append(ruleFile(), 0),
		"refers to pages that are not there":   slices.Concat(slices.Delete(slices.Clone(parts), 3, 4)...),
		"its last moment is not at the end":    slices.Concat(slices.Delete(slices.Clone(parts), 7, 8)...),
		"its events do not follow the last":    slices.Concat(slices.Insert(slices.Clone(parts), 7, parts[7])...),
		"have the replay make a system call":   changed(7, remap, "\x3e"+remap[1:]),
		"would have the replay map a file":     changed(7, remap, string(blob{}.n(9, ruleMapped, 0x4000, 1, 0x104002))),
		"a record of a system call is cut sho": changed(7, "\x18\x18\x00", "\x18\x28\x00"),
	} {
		if err := readAll(data); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "run.cqr ") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// resealed returns a file with the checksums that its bytes should have, so that what lies behind those is tried.
func resealed(data []byte) []byte {
	const storedAt, payloadSumAt, headerSumAt = 24, 32, 36
	data = slices.Clone(data)
	for rest := data[min(fileHeaderSize, len(data)):]; len(rest) >= partHeaderSize; {
		end := min(partHeaderSize+int(binary.LittleEndian.Uint32(rest[storedAt:])), len(rest))
		binary.LittleEndian.PutUint32(rest[payloadSumAt:], crc(rest[partHeaderSize:end]))
		binary.LittleEndian.PutUint32(rest[headerSumAt:], crc(rest[:headerSumAt]))
		rest = rest[end:]
	}
	return data
}

func FuzzRead(f *testing.F) {
	f.Add(ruleFile())
	f.Add(slices.Concat(ruleParts(true)[:8]...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := readAll(resealed(data)); err != nil && !strings.Contains(err.Error(), "run.cqr") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
