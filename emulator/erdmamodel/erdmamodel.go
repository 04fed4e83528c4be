// Package erdmamodel names the emulator's erdma model.
//
// Deprecated: Package emulator has every model. Choose one by its name, erdma, in a device specification.
package erdmamodel

import (
	"github.com/rxed-project/rxed/internal/device"
	model "github.com/rxed-project/rxed/internal/model/erdma"
)

// Kind returns the family of erdma devices.
//
// Deprecated: No exported function takes the result.
func Kind() *device.Kind { return model.Kind() }
