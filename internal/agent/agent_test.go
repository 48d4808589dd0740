package agent

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestBegin(t *testing.T) {
	const none = -1
	for code, want := range map[string]int{
		"b801000000":                               0,    // mov $1,%eax
		"803d0000000000 7417 31c0":                 0,    // cmpb; je; xor
		"b801000000 488b742410 31c0":               5,    // the nearest of two
		"4889f8 31c0":                              none, // nothing is long enough
		"b801000000 c3 31c0":                       none, // it cannot run straight on
		"b801000000 e800000000 31c0":               none, // a call would return into the stub
		"b801000000 0f05 31c0":                     none, // so would another system call
		"b801000000" + strings.Repeat("90", Reach): none,
	} {
		bytes, err := hex.DecodeString(strings.ReplaceAll(code, " ", ""))
		if err != nil {
			t.Fatal(err)
		}
		if from, ok := Begin(bytes, 0x1000); ok != (want != none) || ok && from != 0x1000+uint64(want) {
			t.Errorf("%s: got %#x, %v; want offset %d", code, from, ok, want)
		}
	}
}

func TestCodeFits(t *testing.T) {
	code, err := Generate(0x10000)
	if err != nil || len(code.Bytes) > CodeSize {
		t.Fatalf("got %d bytes, %v", len(code.Bytes), err)
	}
	if end := code.Entry + uint64(len(code.Bytes)); code.PhaseAt(code.Entry-1) != Outside || code.PhaseAt(end-1) != Done || code.PhaseAt(end) != Outside {
		t.Error("its phases do not cover it exactly")
	}
}

// recordOf returns one with these bytes after its result.
func recordOf(t *testing.T, pieces string) []byte {
	rest, err := hex.DecodeString(strings.ReplaceAll(pieces, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	head := binary.LittleEndian.AppendUint32(nil, uint32(24+len(rest)))
	return slices.Concat(head, make([]byte, 20), rest)
}

func TestPieces(t *testing.T) {
	for pieces, want := range map[string]string{
		"":                             "[]",
		"1000000000000000 0102":        "[{16 [1 2]}]",
		"1000000000000080 01000000 07": "[{16 [7]}]",
		"1000000000000080 01000000 07 2000000000000080 02000000 0809": "[{16 [7]} {32 [8 9]}]",
	} {
		r, err := Decode(recordOf(t, pieces))
		if got := fmt.Sprint(r.Writes()); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", pieces, got, err, want)
		}
	}
}

func TestDamagedRecords(t *testing.T) {
	damaged := [][]byte{make([]byte, 23), make([]byte, 24), recordOf(t, "1000000000000000 0102")[:33]}
	for _, pieces := range []string{"10", "1000000000000000", "1000000000000080 01", "1000000000000080 00000000", "1000000000000080 02000000 07", "1000000000000080 01000000 07 20"} {
		damaged = append(damaged, recordOf(t, pieces))
	}
	for _, records := range damaged {
		if _, err := Decode(records); err == nil {
			t.Errorf("%x was taken", records)
		}
	}
}
