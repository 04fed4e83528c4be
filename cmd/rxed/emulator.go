package main

import (
	"fmt"
	"os"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
	"github.com/rxed-project/rxed/internal/host/linux/procmem"
)

// startEmulator starts a daemon in this process, which does little else.
func startEmulator(config daemon.Config) (*daemon.Daemon, error) {
	method, err := memoryMethod()
	if err != nil {
		return nil, err
	}
	config.Memory, config.Exclusive = method, true
	return daemon.Start(config)
}

func memoryMethod() (procmem.Method, error) {
	method := procmem.Method(os.Getenv(attach.EnvMemory))
	switch method {
	case "", procmem.CrossMemory, procmem.Descriptor:
		return method, nil
	}
	return "", fmt.Errorf("%s is %q, and must be %s or %s",
		attach.EnvMemory, method, procmem.CrossMemory, procmem.Descriptor)
}
