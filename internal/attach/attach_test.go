package attach

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// isolate points every folder of the user's into a fresh one, and returns that.
func isolate(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"XDG_RUNTIME_DIR", "TMPDIR", "XDG_CACHE_HOME"} {
		must(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		t.Setenv(name, filepath.Join(dir, name))
	}
	return dir
}

func TestSettingsExtendTheEnvironment(t *testing.T) {
	env := map[string]string{
		"LD_PRELOAD": "/old/" + shimPrefix + "1.so libone.so:/two.so", "ASAN_OPTIONS": "detect_leaks=0",
	}
	got := Attachment{Shim: "/new/shim.so"}.Settings(func(name string) string { return env[name] })
	for _, want := range []string{
		"LD_PRELOAD=/new/shim.so:libone.so:/two.so",
		"ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q lacks %s", got, want)
		}
	}
}

func TestRuntimeFolderThatOthersControlIsPassedOver(t *testing.T) {
	for name, plant := range map[string]func(path string) error{
		"symbolic link": func(path string) error { return os.Symlink(filepath.Dir(path), path) },
		"open to all": func(path string) error {
			must(t, os.Mkdir(path, 0o700))
			return os.Chmod(path, 0o777)
		},
	} {
		dir := isolate(t)
		must(t, plant(dir+"/XDG_RUNTIME_DIR/rxed"))
		if got, err := RuntimeFolder(); err != nil || got != userFolder(dir+"/TMPDIR") {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}

func TestShimIsCompiledOnce(t *testing.T) {
	isolate(t)
	t.Setenv("CC", "no-such-compiler")
	if _, err := InstallShim(); err == nil || !strings.Contains(err.Error(), "needs a C compiler once") {
		t.Fatalf("without a compiler: %v", err)
	}
	t.Setenv("CC", "cc -Werror")
	path, err := InstallShim()
	must(t, err)
	must(t, os.Remove(path)) // as a reboot does
	t.Setenv("CC", "no-such-compiler")
	if again, err := InstallShim(); err != nil || !isELF(again) {
		t.Errorf("from the cache: %s, %v", again, err)
	}
}

func TestOnlyAbandonedPrivateFoldersAreRemoved(t *testing.T) {
	isolate(t)
	live, err := NewPrivateFolder(false)
	must(t, err)
	defer live.Remove()
	killed, err := NewPrivateFolder(false)
	must(t, err)
	killed.lock.Close()
	for _, f := range []*PrivateFolder{live, killed} {
		must(t, os.Chtimes(f.Path, time.Time{}, time.Now().Add(-time.Hour)))
	}
	next, err := NewPrivateFolder(false)
	must(t, err)
	next.Remove()
	if left, _ := filepath.Glob(filepath.Dir(live.Path) + "/*"); !slices.Equal(left, []string{live.Path}) {
		t.Errorf("left %q, want only %s", left, live.Path)
	}
}

func TestSysfsIsFoundUnderAnotherMountPoint(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(dir+"/serve.sys/view0", 0o700))
	got, err := LocateSysfs(dir+"/serve.sock", "/run/user/1000/rxed/serve.sys/view0")
	if err != nil || got != dir+"/serve.sys/view0" {
		t.Errorf("got %s, %v", got, err)
	}
}
