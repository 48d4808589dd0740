package agent

import (
	"encoding/binary"
	"encoding/hex"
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

func TestDamagedRecords(t *testing.T) {
	for _, size := range []uint32{0, recordAddr - 1, recordAddr + 1, recordData, 41} {
		records := make([]byte, 40)
		binary.LittleEndian.PutUint32(records, size)
		if _, err := Decode(records); err == nil {
			t.Errorf("a record of %d bytes was taken", size)
		}
	}
}
