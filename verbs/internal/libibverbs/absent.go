//go:build !(libibverbs && cgo && linux)

package libibverbs

import (
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/provider"
)

// Linked says whether this build has the C libraries.
const Linked = false

// Open is nil without the libraries, where no device has [Model].
var Open provider.Open

// SourceOf returns the source of a host's devices.
func SourceOf(h channel.Host) channel.Source { return h.Source() }
