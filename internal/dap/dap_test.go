package dap

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// TestEditors runs editors/test, which drives the command with VS Code's test client.
func TestEditors(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "g++", "gdbserver", "node", "npm")
	dir := filepath.Join(testbed.Root(), "editors")
	if _, err := os.Stat(filepath.Join(dir, "node_modules")); err != nil {
		testbed.Run(t, dir, "npm", "ci", "--silent")
	}
	t.Setenv("CQCT", testbed.Cqct(t))
	testbed.Run(t, dir, "node", "--test", "test/dap.test.js", "test/extension.test.js")
}
