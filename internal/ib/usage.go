package ib

import "github.com/rxed-project/rxed/emulator/report"

// Usage says how far a run has used the devices.
type Usage struct {
	// Openers counts the run's processes that have opened a device.
	Openers int `json:"openers"`
	// Traffic has an entry for each device that the run can see.
	Traffic []report.Traffic `json:"traffic"`
	// Escapes are the first few programs that were started out of rxed's reach.
	Escapes []Escape `json:"escapes"`
	// Attached is the run's processes that have a device or an rdma_cm id now.
	Attached []Process `json:"attached"`
}

// Process names a process.
type Process struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
}

// Escape is a program that a run started, and that cannot see the devices.
type Escape struct {
	Command string      `json:"command"`
	Cause   EscapeCause `json:"cause"`
}

// EscapeCause says why a program cannot see the devices.
type EscapeCause string

// The causes.
const (
	// EscapeEnvironment is an environment without rxed's variables.
	EscapeEnvironment EscapeCause = "environment"
	// EscapePreload is an LD_PRELOAD without the shim.
	EscapePreload EscapeCause = "preload"
	// EscapeSudo is sudo or its kin, which clear the environment.
	EscapeSudo EscapeCause = "sudo"
	// EscapeStatic is a program into which nothing can be preloaded.
	EscapeStatic EscapeCause = "static"
)
