package core

import (
	"github.com/rxed-project/rxed/emulator/erdmamodel"
	"github.com/rxed-project/rxed/emulator/mlx4model"
	"github.com/rxed-project/rxed/emulator/rxe"
	"github.com/rxed-project/rxed/internal/device"
)

// kinds lists the device models, in the order of the default devices.
func kinds() []*device.Kind { return []*device.Kind{rxe.Kind(), mlx4model.Kind(), erdmamodel.Kind()} }
