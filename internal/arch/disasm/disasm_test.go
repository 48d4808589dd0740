package disasm

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/testbed"
)

// TestAgainstLLVM has llvm-objdump judge our own tables, on the start of the C library's code and of the mathematical one's.
func TestAgainstLLVM(t *testing.T) {
	line := regexp.MustCompile(`(?m)^ *([0-9a-f]+): ([0-9a-f ]+?) *\t(\w[^@\n]*?)(?: <[^\n]*|\s*@[^\n]*)?$`)
	for a, how := range map[*arch.Arch][2]string{arch.ARM: {"thumbv7a", "0x28000"}, arch.MIPS64: {"mips64", "0x52000"}} {
		lib := "/usr/" + a.Triple + "/lib/"
		testbed.Need(t, "llvm-objdump", lib+"libc.so.6")
		listing := testbed.Run(t, "", "llvm-objdump", "-d", "-j", ".text", "--triple="+how[0], "--stop-address="+how[1], lib+"libc.so.6", lib+"libm.so.6")
		total, unnamed, conditional, wrong := 0, 0, 0, map[string]bool{}
		for _, m := range line.FindAllStringSubmatch(listing, -1) {
			addr, _ := strconv.ParseUint(m[1], 16, 64)
			code, _ := hex.DecodeString(strings.ReplaceAll(m[2], " ", ""))
			ours, _ := Text(a, code, addr, a == arch.ARM, nil)
			if words := strings.Fields(m[3]); a == arch.MIPS64 && strings.Contains(ours, " 0x") { // LLVM gives a branch's distance
				distance, _ := strconv.Atoi(words[len(words)-1])
				m[3] = fmt.Sprintf("%s %#x", strings.Join(words[:len(words)-1], " "), addr+uint64(distance))
			}
			name := strings.Fields(m[3])[0]
			switch {
			case a == arch.ARM && code[1] == 0xbf && code[0]&15 != 0 && conditional > 0: // constants that look like nested IT blocks
				conditional += 4
				continue
			case conditional > 0:
				conditional--
				continue
			case a == arch.ARM && (name[0] == 'v' || name == "adr.w" || code[1] == 0x44 && code[0]&0x78 == 0x68): // not from our table, or an alias
				continue
			case ours[0] == '.':
				unnamed++
			case plain(a, ours) != plain(a, m[3]) && !wrong[name]:
				wrong[name] = true
				t.Errorf("%s: %x is %q, not %q", a.Name, code, m[3], ours)
			}
			if total++; strings.HasPrefix(name, "it") {
				conditional = 4
			}
		}
		if total < 20000 || unnamed > total/50 { // there are constants among the code
			t.Errorf("%s: %d of %d instructions have no name", a.Name, unnamed, total)
		}
	}
}

// plain removes what is only a matter of spelling.
func plain(a *arch.Arch, text string) string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return strings.ContainsRune(" \t,$()", r) })
	for i, word := range words {
		if r, ok := a.Register(strings.Replace(word, "fp", "s8", 1)); ok && a == arch.MIPS64 && r.Number < 32 {
			words[i] = fmt.Sprint(r.Number)
		}
	}
	return strings.NewReplacer(".w", "", " #0]", "]", "dinsu", "dins", "dinsm", "dins", "dextu", "dext", "dextm", "dext").Replace(strings.Join(words, " "))
}
