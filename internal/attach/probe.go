package attach

import (
	"debug/elf"
	"errors"
	"io"
	"os/exec"
	"runtime"
	"strings"
)

// Probe is a check that the shim makes in place of the program into which it is loaded; see shim/probe.c.
type Probe string

// The probes.
const (
	// ProbeNodes opens the device nodes, and needs no RDMA library.
	ProbeNodes Probe = "nodes"
	// ProbeVerbs moves data over the first device with libibverbs.
	ProbeVerbs Probe = "verbs"
	// ProbeCM makes a connection with librdmacm.
	ProbeCM Probe = "cm"
)

const envProbe = "RXED_PROBE"

// Setting returns the NAME=VALUE pair that asks for the probe.
func (p Probe) Setting() string { return envProbe + "=" + string(p) }

// ProbeStatus is the exit status of a probe. Any other means that it did not start, or crashed.
type ProbeStatus int

// The outcomes of a probe.
const (
	ProbePassed ProbeStatus = 80 + iota
	ProbeFailed
	ProbeNoLibrary
	ProbeNoProvider
)

// ProbeCommand returns a command that glibc's loader starts, for a probe to take over.
func ProbeCommand() ([]string, error) {
	for _, name := range []string{"/bin/sh", "env", "ls"} {
		path, err := exec.LookPath(name)
		if err == nil && strings.Contains(interpreterOf(path), "/ld-linux") {
			return []string{path}, nil
		}
	}
	// The loader also starts a library, and the probe is over before it would look for a main function.
	loaders := map[string]string{"amd64": "/lib64/ld-linux-x86-64.so.2", "arm64": "/lib/ld-linux-aarch64.so.1"}
	loader := loaders[runtime.GOARCH]
	if !isELF(loader) {
		return nil, errors.New("this machine has no glibc for " + runtime.GOARCH)
	}
	return []string{loader, "libm.so.6"}, nil
}

// interpreterOf returns the loader of a program for this processor, or "".
func interpreterOf(path string) string {
	f, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	for _, p := range f.Progs {
		if p.Type == elf.PT_INTERP && f.Machine == nativeMachines[runtime.GOARCH] {
			name, _ := io.ReadAll(p.Open())
			return string(name)
		}
	}
	return ""
}
