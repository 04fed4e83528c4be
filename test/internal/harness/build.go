//go:build linux

package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Root returns the top folder of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	root, err := findRoot()
	must(t, err)
	return root
}

// InCheckout runs a build tool or a script at the top of the checkout, as the test's own user and with
// the test's environment. It must succeed. The result is its standard output, without the space around it.
func InCheckout(t testing.TB, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = Root(t), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// InKernelGuest runs a shell command in a guest with kernel Soft-RoCE, where the folder share is /mnt.
// It must succeed. The result has both of its streams.
func InKernelGuest(t testing.TB, share, command string) string {
	t.Helper()
	return InCheckout(t, "scripts/kernel-rxe-vm", "--timeout", "900", "--share", share, command)
}

var findRoot = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the test does not run inside the checkout")
})

// cachePath names a file that the checkout's test processes share.
func cachePath(name string) (string, error) {
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, ".cache", "test")
	return filepath.Join(dir, name), os.MkdirAll(dir, 0o750)
}

// lock waits for the named lock. Closing the file releases it.
func lock(name string) (*os.File, error) {
	path, err := cachePath(name + ".lock")
	if err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// build runs a build tool under the named lock, since test packages run side by side.
func build(name string, argv ...string) error {
	held, err := lock(name)
	if err != nil {
		return err
	}
	defer held.Close()
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, out)
	}
	return nil
}

var buildRxed = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("RXED_TEST_BINARY"); path != "" {
		return path, nil
	}
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	return filepath.Join(root, "bin", "rxed"), build("rxed", "make", "-C", root, "bin/rxed")
})

// dependOnSources looks at every source file. "go test" notes the files that a
// test looks at, and so does not answer from its cache after one has changed.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		switch filepath.Ext(path) {
		case ".go", ".c", ".h":
			_, err = os.Stat(path)
		}
		return err
	})
}

// Binary returns the path of the host's copy of rxed, built on first use.
func (h *Host) Binary() string {
	h.t.Helper()
	path, err := buildRxed()
	must(h.t, err)
	// Hundreds of hosts need this large file, so a link is better than a copy wherever it will do.
	link := h.Path("bin/" + filepath.Base(path))
	if info, err := os.Lstat(path); err == nil && info.Mode() == 0o755 && os.Link(path, link) == nil {
		return link
	}
	return h.Install(path)
}

// Install copies a program into the host's PATH and returns the copy's path.
func (h *Host) Install(program string) string {
	h.t.Helper()
	path := h.Path("bin/" + filepath.Base(program))
	if _, err := os.Stat(path); err == nil {
		return path
	}
	// Were this process to write the file, a concurrent fork could hold it
	// open, and running it would fail with ETXTBSY.
	if out, err := exec.Command("install", "-m", "755", program, path).CombinedOutput(); err != nil {
		h.t.Fatalf("installing %s: %v\n%s", program, err, out)
	}
	return path
}

var built sync.Map // output path to func() error

// buildOnce makes the named program with argv once per test process, and installs it.
func (h *Host) buildOnce(name string, argv func(output string) []string) string {
	h.t.Helper()
	cwd, err := os.Getwd()
	must(h.t, err)
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q", cwd, argv("")))
	dir, err := cachePath(fmt.Sprintf("%x", key[:8]))
	must(h.t, err)
	must(h.t, os.MkdirAll(dir, 0o750))
	output := filepath.Join(dir, name)
	once, _ := built.LoadOrStore(output,
		sync.OnceValue(func() error { return build(filepath.Base(dir), argv(output)...) }))
	must(h.t, once.(func() error)())
	return h.Install(output)
}

// CompileC builds a C program against stock libibverbs and librdmacm, with
// warnings as errors, installs it and returns its path. The program is named
// after its first source file. Sources are relative to the test's folder, and
// more holds further sources and compiler flags. The headers in the folder include are at hand.
func (h *Host) CompileC(source string, more ...string) string {
	h.t.Helper()
	return h.compileC(strings.TrimSuffix(filepath.Base(source), ".c"), append([]string{source}, more...))
}

func (h *Host) compileC(name string, args []string) string {
	h.t.Helper()
	return h.buildOnce(name, func(output string) []string {
		argv := []string{"cc", "-std=gnu11", "-D_GNU_SOURCE=", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread",
			"-iquote", filepath.Join(Root(h.t), "test", "internal", "harness", "include"), "-o", output}
		if prefix := rdmaCorePrefix(); prefix != "" {
			argv = append(argv, "-I"+prefix+"/include", "-L"+prefix+"/lib", "-Wl,-rpath,"+prefix+"/lib")
		}
		return append(append(argv, args...), "-Wl,--as-needed", "-lrdmacm", "-libverbs")
	})
}

// BuildGo builds a main package of this module, such as "examples/pingpong",
// without cgo, installs it and returns its path.
func (h *Host) BuildGo(pkg string) string {
	h.t.Helper()
	return h.buildOnce(filepath.Base(pkg), func(output string) []string {
		return []string{"env", "CGO_ENABLED=0", "go", "build", "-C", Root(h.t), "-trimpath", "-o", output, "./" + pkg}
	})
}
