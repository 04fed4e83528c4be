//go:build prebuilt

package attach

import _ "embed"

// prebuiltShim is compiled by make.
//
//go:embed shim.so
var prebuiltShim string
