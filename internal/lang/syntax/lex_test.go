package syntax

import (
	"strings"
	"testing"
)

// TestEditors reads one script as various editors save it.
func TestEditors(t *testing.T) {
	const clean = "// café\n1;\n\"é\n\";\n"
	for name, text := range map[string]string{
		"LF":      clean,
		"CRLF":    strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":      strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":     "\xef\xbb\xbf" + clean,
		"shebang": strings.Replace(clean, "//", "#!/usr/bin/env cqct", 1),
	} {
		unit, err := Parse(&Source{Text: []byte(text)}, Options{})
		if got := unit.Slice(); err != nil || len(got) != 2 || got[1].Val != String("é\n") || got[1].Pos().Line() != 3 {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
