package repl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/peterh/liner"
)

// A history is the file of the lines typed so far. Each is appended as it is
// entered, so that several prompts can share the file and a kill loses nothing.
type history struct {
	path   string // empty once the file has proved unusable
	report func(error)
}

func (h *history) check(err error) {
	if err != nil {
		h.path = ""
		h.report(fmt.Errorf("the history will not be kept: %w", err))
	}
}

// load returns the latest lines, and cuts a file that has grown long down to them.
func (h *history) load() []string {
	dir := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(dir) {
		home, err := os.UserHomeDir()
		if h.check(err); err != nil {
			return nil
		}
		dir = filepath.Join(home, ".local", "state")
	}
	h.path = filepath.Join(dir, "cqct", "history")
	text, err := os.ReadFile(h.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(filepath.Dir(h.path), 0o700)
	}
	h.check(err)
	all := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	latest := all[max(0, len(all)-liner.HistoryLimit):]
	if len(all) > 2*len(latest) {
		h.check(os.WriteFile(h.path, []byte(strings.Join(latest, "\n")+"\n"), 0o600))
	}
	return latest
}

func (h *history) add(line string) {
	if h.path == "" {
		return
	}
	f, err := os.OpenFile(h.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = fmt.Fprintln(f, line)
		err = errors.Join(err, f.Close())
	}
	h.check(err)
}
