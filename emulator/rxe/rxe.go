// Package rxe names the emulator's Soft-RoCE model.
//
// Deprecated: Package emulator has every model. Choose one by its name, rxe, in a device specification.
package rxe

import (
	"github.com/rxed-project/rxed/internal/device"
	model "github.com/rxed-project/rxed/internal/model/rxe"
)

// Kind returns the family of Soft-RoCE devices.
//
// Deprecated: No exported function takes the result.
func Kind() *device.Kind { return model.Kind() }
