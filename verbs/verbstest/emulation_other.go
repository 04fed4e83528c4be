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
