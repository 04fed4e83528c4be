//go:build !linux

package channel

import (
	"errors"
	"fmt"
	"os"

	"github.com/rxed-project/rxed/internal/control/proto"
)

var errNotLinux = fmt.Errorf("RDMA devices need Linux: %w", errors.ErrUnsupported)

// List fails on this system.
func (Host) List() ([]proto.Device, error) { return nil, errNotLinux }

// Open fails on this system.
func (Host) Open(string) (File, error) { return nil, errNotLinux }

// OpenFiles is empty on this system.
func (Host) OpenFiles() []string { return nil }

// Events is never reached on this system.
func Events(int32) *os.File { return nil }
