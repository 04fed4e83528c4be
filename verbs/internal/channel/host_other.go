//go:build !linux

package channel

import (
	"errors"
	"fmt"

	"github.com/rxed-project/rxed/internal/control/proto"
)

var errNotLinux = fmt.Errorf("only the devices of package verbstest work on this system: %w", errors.ErrUnsupported)

func (systemSource) List() ([]proto.Device, error) { return nil, errNotLinux }

func (systemSource) Open(string) (File, error) { return nil, errNotLinux }

func (systemSource) OpenFiles() []string { return nil }
