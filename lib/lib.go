// Package lib embeds the modules that are written in Cinquecento.
package lib

import "embed"

// Modules is what @include <...> finds after the load path.
//
//go:embed *.cq*
var Modules embed.FS
