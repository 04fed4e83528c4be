// Package mlx4model names the emulator's mlx4 model.
//
// Deprecated: Package emulator has every model. Choose one by its name, mlx4, in a device specification.
package mlx4model

import (
	"github.com/rxed-project/rxed/internal/device"
	model "github.com/rxed-project/rxed/internal/model/mlx4"
)

// Kind returns the family of mlx4 devices.
//
// Deprecated: No exported function takes the result.
func Kind() *device.Kind { return model.Kind() }
