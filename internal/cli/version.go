package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is what go build recorded: a tag, or the time and hash of a commit, or (devel) if it could not ask git.
func version() string {
	module := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("cqct %s %s/%s %s", module, runtime.GOOS, runtime.GOARCH, runtime.Version())
}
