// Package attach connects unmodified programs to a daemon. It provides the
// preloaded shim and the environment that activates it, finds or starts the
// daemon, and runs the program.
package attach

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

//go:embed shim
var shimSource embed.FS

const shimPrefix = "rxed-shim-"

// InstallShim returns the path of the shim, which it writes out on first use.
// That is in the runtime folder if the dynamic loader can use it from there, so
// that sharing this one folder with a container is enough.
func InstallShim() (string, error) {
	var problems []error
	for _, dir := range append(runtimeCandidates(), userFolder("/dev/shm"), cacheFolder()) {
		if dir == "" {
			continue
		}
		err := makePrivate(dir)
		if err == nil {
			err = checkPreloadable(dir)
		}
		if err == nil {
			return InstallShimIn(dir)
		}
		problems = append(problems, err)
	}
	return "", fmt.Errorf("no folder can hold the preloaded library; point XDG_RUNTIME_DIR at one that can:\n%w",
		errors.Join(problems...))
}

// InstallShimIn is [InstallShim] into a folder that only this user can write to.
func InstallShimIn(dir string) (string, error) {
	path := filepath.Join(dir, shimName())
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	library, err := shimLibrary()
	if err != nil {
		return "", err
	}
	return path, writeWhole(path, library)
}

func checkPreloadable(dir string) error {
	if strings.ContainsAny(dir, " :$") {
		return fmt.Errorf("LD_PRELOAD cannot name %q, which has a space, a colon or a dollar sign", dir)
	}
	var mount unix.Statfs_t
	if err := unix.Statfs(dir, &mount); err == nil && mount.Flags&unix.ST_NOEXEC != 0 {
		return fmt.Errorf("%s is mounted noexec", dir)
	}
	return nil
}

// shimName changes with the shim's content, so that builds never share a file.
func shimName() string {
	sum := sha256.New()
	fmt.Fprint(sum, runtime.GOARCH, prebuiltShim)
	files, _ := shimSource.ReadDir("shim") // Embedded files cannot fail to be read.
	for _, file := range files {
		content, _ := shimSource.ReadFile("shim/" + file.Name())
		sum.Write(content)
	}
	return fmt.Sprintf("%s%x.so", shimPrefix, sum.Sum(nil)[:8])
}

func shimLibrary() ([]byte, error) {
	if prebuiltShim != "" {
		return []byte(prebuiltShim), nil
	}
	cache := cacheFolder()
	if cache == "" || os.MkdirAll(filepath.Dir(cache), 0o700) != nil || makePrivate(cache) != nil {
		return compileShim()
	}
	cached := filepath.Join(cache, shimName())
	if library, err := os.ReadFile(cached); err == nil {
		return library, nil
	}
	library, err := compileShim()
	if err == nil {
		_ = writeWhole(cached, library) // Without a cache we compile again after a reboot.
	}
	return library, err
}

func compileShim() ([]byte, error) {
	compiler := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	if _, err := exec.LookPath(compiler[0]); err != nil {
		return nil, fmt.Errorf("this rxed was built by go alone, and needs a C compiler once, but %q is not installed. "+
			"Install one (apt install gcc libc6-dev), name one in CC, or use an rxed that make built", compiler[0])
	}
	runtimeDir, err := RuntimeFolder()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(runtimeDir, "compile-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	source, _ := fs.Sub(shimSource, "shim")
	if err := os.CopyFS(dir, source); err != nil {
		return nil, err
	}
	cmd := exec.Command(compiler[0], append(compiler[1:], "@flags", "-o", "shim.so")...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "TMPDIR="+dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s could not compile the preloaded library, "+
			"which needs glibc's headers (apt install libc6-dev): %w\n%s",
			compiler[0], err, bytes.TrimSpace(out))
	}
	return os.ReadFile(filepath.Join(dir, "shim.so"))
}

// writeWhole writes a library so that no loader sees half of it.
func writeWhole(path string, content []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), "partial-")
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Chmod(0o755), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}
