// Package builtin lists every library of built-ins. The packages below it
// bind one topic each, and declare each built-in once.
package builtin

import (
	"github.com/cqct/cqct/internal/builtin/automaton"
	"github.com/cqct/cqct/internal/builtin/collection"
	"github.com/cqct/cqct/internal/builtin/command"
	"github.com/cqct/cqct/internal/builtin/core"
	"github.com/cqct/cqct/internal/builtin/debug"
	"github.com/cqct/cqct/internal/builtin/diagnose"
	"github.com/cqct/cqct/internal/builtin/domain"
	"github.com/cqct/cqct/internal/builtin/encoding"
	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/builtin/inspect"
	"github.com/cqct/cqct/internal/builtin/interactive"
	"github.com/cqct/cqct/internal/builtin/library"
	"github.com/cqct/cqct/internal/builtin/parallel"
	"github.com/cqct/cqct/internal/builtin/stx"
	"github.com/cqct/cqct/internal/builtin/system"
	"github.com/cqct/cqct/internal/builtin/text"
	"github.com/cqct/cqct/internal/builtin/types"
	"github.com/cqct/cqct/internal/lang/interp"
)

// All returns the libraries, in the order of the reference.
func All() []*interp.Library {
	return []*interp.Library{
		core.Library,
		interactive.Library,
		text.Library,
		collection.Library,
		stx.Library,
		library.Library,
		types.Library,
		domain.Library,
		file.Library,
		system.Library,
		encoding.Library,
		debug.Library,
		command.Library,
		diagnose.Library,
		inspect.Library,
		parallel.Library,
		automaton.Library,
	}
}
