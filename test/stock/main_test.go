//go:build linux

package stock

import (
	"os"
	"testing"
)

// The stock XRC programs leave these files behind, and another user's cannot open them.
func TestMain(m *testing.M) {
	m.Run()
	for _, end := range []string{"", "_client", "_server"} {
		_ = os.Remove("/tmp/xrc_domain" + end) // It may not have been made.
	}
}
