package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// TestLayers holds the tree to the table in docs/architecture.md: a package imports none from a row above its own.
func TestLayers(t *testing.T) {
	const module = "github.com/cqct/cqct/"
	page, err := os.ReadFile(filepath.Join(testbed.Root(), "docs", "architecture.md"))
	if err != nil {
		t.Fatal(err)
	}
	rows := map[string]int{}
	for i, row := range regexp.MustCompile("(?m)^\\| (`[^|]*) \\|").FindAllStringSubmatch(string(page), -1) {
		for name := range strings.SplitSeq(row[1], ", ") {
			rows[strings.Trim(name, "`")] = i
		}
	}
	rowOf := func(path string) int {
		if path+"/" == module {
			return rows["cqct"]
		}
		for name := strings.TrimPrefix(strings.TrimPrefix(path, module), "internal/"); name != "."; name = filepath.Dir(name) {
			if row, ok := rows[name]; ok {
				return row
			}
		}
		t.Fatalf("%s is not in the table", path)
		return 0
	}
	for line := range strings.Lines(testbed.Run(t, testbed.Root(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) && rowOf(imported) < rowOf(paths[0]) {
				t.Errorf("%s imports %s, which is above it", paths[0], imported)
			}
			if paths[0] == module+"internal/control" && strings.HasPrefix(imported, module+"internal/backend/") {
				t.Errorf("control imports %s; a back end is chosen in open", imported)
			}
		}
	}
}
