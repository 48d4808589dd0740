// Package ptrace is the back end for live x86-64 and i386 processes on Linux.
//
// The kernel ties a traced process to one thread of ours. A Tracer therefore
// locks the goroutine that first uses it, and only that goroutine may use it
// and its processes. Handlers run there too, so a hit costs no hand-over.
package ptrace

import "github.com/cqct/cqct/internal/target"

// A Command says how to launch a program.
type Command = target.Command
