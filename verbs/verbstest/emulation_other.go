//go:build !linux

package verbstest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/rxed-project/rxed/verbs"
)

type emulation struct{}

func emulate(testing.TB, []string) (*emulation, verbs.Host, error) {
	return nil, verbs.Host{}, fmt.Errorf("it needs Linux: %w", errors.ErrUnsupported)
}

func (*emulation) addFault(string, uint64) (int, error) { return 0, errors.ErrUnsupported }
func (*emulation) tallyFault(int) (tally, error)        { return tally{}, errors.ErrUnsupported }
func (*emulation) removeFault(int) (tally, error)       { return tally{}, errors.ErrUnsupported }
