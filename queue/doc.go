// Package queue is the home of the ring layouts of the emulated devices. Each
// subpackage holds one device's entries and index rules, for both ends: the
// device model that serves a ring and the verbs provider that drives it.
// The formats of mlx5 are not exported.
package queue
