package core

import (
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/model/erdma"
	"github.com/rxed-project/rxed/internal/model/mlx4"
	"github.com/rxed-project/rxed/internal/model/mlx5"
	"github.com/rxed-project/rxed/internal/model/rxe"
)

// kinds lists the device models, in the order of the default devices.
func kinds() []*device.Kind {
	return []*device.Kind{rxe.Kind(), mlx4.Kind(), erdma.Kind(), mlx5.Kind()}
}
