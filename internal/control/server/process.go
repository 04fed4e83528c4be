package server

// Process is a connected client.
type Process struct{}
