//go:build !linux

package verbstest

import (
	"testing"

	"github.com/rxed-project/rxed/verbs"
)

func (c Config) start(_ testing.TB, seed uint64) (emulator, verbs.Host, error) {
	return c.startInProcess(seed)
}
