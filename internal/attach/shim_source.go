//go:build !prebuilt

package attach

// prebuiltShim is empty, so the shim's source is compiled on first use.
var prebuiltShim string
