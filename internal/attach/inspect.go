package attach

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/control/proto"
)

var nativeMachines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// Obstacle says why the program at path will not see the devices, or returns "".
func Obstacle(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	if bit := privilegeBit(info); bit != "" {
		return fmt.Sprintf("%s is %s, so the loader ignores LD_PRELOAD and it will see no emulated device. "+
			"Change user first and start rxed run as that user, or run a copy without the bit.", path, bit)
	}
	f, err := elf.Open(path)
	if err != nil {
		return "" // a script, or something that exec will judge
	}
	defer f.Close()
	native, known := nativeMachines[runtime.GOARCH]
	switch {
	case !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }):
		// A static shell can start dynamic programs, and rxed's Go library needs no shim.
		if mentions(path, "class/infiniband_verbs") && !mentions(path, proto.EnvSocket) {
			return path + " is linked statically, so nothing can be preloaded and it will see no emulated device. " +
				"Link it dynamically."
		}
	case known && f.Machine != native:
		return fmt.Sprintf("%s is built for %v and this rxed for %v, so it will see no emulated device.",
			path, f.Machine, native)
	case os.Geteuid() != 0 && hasCapabilities(path) &&
		(mentions(path, "libibverbs.so") || mentions(path, "librdmacm.so")):
		return path + " has file capabilities, so the loader ignores LD_PRELOAD and it will see no emulated device. " +
			"Run a copy without them; rxed needs none."
	}
	return ""
}

// privilegeBit names the mode bit with which the program would run as somebody else.
func privilegeBit(info fs.FileInfo) string {
	owner, ok := info.Sys().(*syscall.Stat_t)
	switch {
	case ok && info.Mode()&fs.ModeSetuid != 0 && int(owner.Uid) != os.Getuid():
		return "setuid"
	case ok && info.Mode()&fs.ModeSetgid != 0 && int(owner.Gid) != os.Getgid():
		return "setgid"
	}
	return ""
}

func hasCapabilities(path string) bool {
	size, err := unix.Getxattr(path, "security.capability", nil)
	return err == nil && size > 0
}

func mentions(path, text string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	buf := make([]byte, 256<<10)
	for offset := int64(0); ; offset += int64(len(buf) - len(text)) {
		n, err := f.ReadAt(buf, offset)
		if found := bytes.Contains(buf[:n], []byte(text)); found || err != nil {
			return found
		}
	}
}

func isELF(path string) bool {
	f, err := elf.Open(path)
	return err == nil && f.Close() == nil
}
