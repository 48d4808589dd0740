package builtin_test

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/cqct/cqct/internal/builtin"
	"github.com/cqct/cqct/internal/builtin/interactive"
	"github.com/cqct/cqct/internal/testbed"
)

var update = flag.Bool("update", false, "rewrite docs/builtins.md")

func TestReference(t *testing.T) {
	path, want := filepath.Join(testbed.Root(), "docs", "builtins.md"), interactive.Manual(builtin.All()).Page()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Error("docs/builtins.md is stale: run make docs")
	}
}
