package main

import (
	"fmt"
	"os"

	"github.com/rxed-project/rxed/emulator"
	"github.com/rxed-project/rxed/internal/attach"
)

// startEmulator starts a daemon in this process, which does little else.
func startEmulator(config emulator.Config) (*emulator.Emulator, error) {
	method, err := memoryMethod()
	if err != nil {
		return nil, err
	}
	config.Memory, config.Exclusive = method, true
	return emulator.Start(config)
}

func memoryMethod() (emulator.MemoryMethod, error) {
	method := emulator.MemoryMethod(os.Getenv(attach.EnvMemory))
	switch method {
	case "", emulator.CrossMemory, emulator.MemoryDescriptor:
		return method, nil
	}
	return "", fmt.Errorf("%s is %q, and must be %s or %s",
		attach.EnvMemory, method, emulator.CrossMemory, emulator.MemoryDescriptor)
}
