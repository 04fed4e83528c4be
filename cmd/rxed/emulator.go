package main

import (
	"fmt"
	"os"

	"github.com/rxed-project/rxed/emulator"
	"github.com/rxed-project/rxed/internal/attach"
)

// startEmulator starts a daemon in this process, which does little else.
func startEmulator(config emulator.Config) (*emulator.Emulator, error) {
	config.Memory, config.Exclusive = emulator.MemoryMethod(os.Getenv(attach.EnvMemory)), true
	switch config.Memory {
	case "", emulator.CrossMemory, emulator.MemoryDescriptor:
		return emulator.Start(config)
	}
	return nil, fmt.Errorf("%s is %q, and must be %s or %s",
		attach.EnvMemory, config.Memory, emulator.CrossMemory, emulator.MemoryDescriptor)
}
