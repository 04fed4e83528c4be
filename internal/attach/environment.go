package attach

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rxed-project/rxed/internal/control/proto"
)

// envSysfs names the folder into which the shim redirects /sys and /dev.
const envSysfs = "RXED_SYSFS"

// Attachment is what a process needs to reach a daemon's devices.
type Attachment struct {
	Socket, Sysfs, Shim string
	// Token is empty outside a run.
	Token string
	// Pin makes the shim move registered memory into pages that the daemon shares.
	Pin bool
}

// Settings returns the NAME=VALUE pairs that attach a process. They extend what getenv returns.
func (a Attachment) Settings(getenv func(string) string) []string {
	// The shim goes first, so that it sees a call before a sanitizer does. An outer run's shim gives way.
	preloads := strings.FieldsFunc(getenv("LD_PRELOAD"), func(r rune) bool { return r == ':' || r == ' ' })
	preloads = slices.DeleteFunc(preloads,
		func(path string) bool { return strings.HasPrefix(filepath.Base(path), shimPrefix) })
	// The shim supplies this default itself, unless the program has defaults of its own.
	const anyOrder = "verify_asan_link_order=0"
	asan := getenv("ASAN_OPTIONS")
	if !strings.Contains(asan, anyOrder) {
		asan = strings.TrimSuffix(anyOrder+":"+asan, ":")
	}
	pin := ""
	if a.Pin {
		pin = "1"
	}
	return []string{
		proto.EnvSocket + "=" + a.Socket,
		proto.EnvToken + "=" + a.Token,
		proto.EnvPin + "=" + pin,
		envSysfs + "=" + a.Sysfs,
		"LD_PRELOAD=" + strings.Join(slices.Insert(preloads, 0, a.Shim), ":"),
		"ASAN_OPTIONS=" + asan,
	}
}

// LocateSysfs returns the path here of a sysfs tree that the daemon has named.
// The tree lies beside the socket, whose folder a container may have mounted elsewhere.
func LocateSysfs(socket, named string) (string, error) {
	parts := strings.Split(named, "/")
	// A view is two levels below the socket's folder, so shorter tails could only match by chance.
	for tail := 2; tail < len(parts); tail++ {
		path := filepath.Join(filepath.Dir(socket), filepath.Join(parts[len(parts)-tail:]...))
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	if _, err := os.Stat(named); err != nil {
		return "", fmt.Errorf("the daemon's sysfs tree is out of reach; share the socket's whole folder: %w", err)
	}
	return named, nil
}
