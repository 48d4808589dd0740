package x86

import (
	"encoding/hex"
	"io"
	"strings"
	"testing"
)

// codeAtZero is memory that ends with its last instruction.
type codeAtZero []byte

func (c codeAtZero) Read(addr uint64, p []byte) error {
	if addr+uint64(len(p)) > uint64(len(c)) {
		return io.EOF
	}
	copy(p, c[addr:])
	return nil
}

func TestFlagsDead(t *testing.T) {
	for code, want := range map[string]bool{
		"f30f1efa 55 4889e5 4883ec10": true,  // endbr64; push; mov; sub
		"488b0500000000 4839d0":       true,  // mov; cmp
		"eb01 9c 85c0":                true,  // a jump over pushf, to test
		"e801000000 c3 31c0":          true,  // a call of xor
		"4889f8 7400 31c0":            false, // je
		"4811d0":                      false, // adc
		"0f92c0 31c0":                 false, // setc
		"480f44c1 31c0":               false, // cmove
		"9c 31c0":                     false, // pushf
		"48ffc0 7200":                 false, // inc leaves the carry
		"48d3e0 7200":                 false, // and so does a shift by 0
		"0f05 31c0":                   false, // syscall puts them in r11
		"4889f8 c3 31c0":              false, // the caller is not known
		"ffe0 31c0":                   false, // nor is where this jumps
		"ebfe":                        false, // a loop for ever
		"4889f8":                      false, // the end of memory
	} {
		bytes, err := hex.DecodeString(strings.ReplaceAll(code, " ", ""))
		if err != nil {
			t.Fatal(err)
		}
		if got := FlagsDead(codeAtZero(bytes), 0); got != want {
			t.Errorf("%s: got %v", code, got)
		}
	}
}
