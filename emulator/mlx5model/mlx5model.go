// Package mlx5model names the emulator's mlx5 model: a ConnectX-5, which the stock libmlx5 drives.
// Package emulator has every model, but this one is not among its default devices.
package mlx5model

// Name starts the specification of such a device, as in Name + ",part=cx7".
const Name = "mlx5"
