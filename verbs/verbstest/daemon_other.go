//go:build !linux

package verbstest

import "testing"

func (c Config) start(_ testing.TB, seed uint64) (emulator, error) {
	return c.startInProcess(seed)
}
