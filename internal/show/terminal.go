package show

import (
	"cmp"
	"os"

	"golang.org/x/sys/unix"
)

// Columns returns the width of the terminal that a stream is, or 0 if it is none.
func Columns(stream any) int {
	f, ok := stream.(*os.File)
	if !ok {
		return 0
	}
	size, err := unix.IoctlGetWinsize(int(f.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return 0
	}
	return int(cmp.Or(size.Col, 80))
}

// IsTerminal reports whether a stream is one.
func IsTerminal(stream any) bool { return Columns(stream) > 0 }
