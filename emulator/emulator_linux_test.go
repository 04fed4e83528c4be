package emulator

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/verbs"
)

func TestOneDaemonHoldsASocketAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	config := Config{Socket: filepath.Join(dir, "s")}
	first, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Start(config); !errors.Is(err, syscall.EWOULDBLOCK) {
		t.Errorf("a second daemon got %v", err)
	}
	device, err := verbs.Host{Socket: config.Socket}.Open("rxe0")
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	_ = first.Close()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAFileAtTheSocketsPathIsKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Start(Config{Socket: path})
	if kept, _ := os.ReadFile(path); err == nil || string(kept) != "mine" {
		t.Errorf("got %v, and the file holds %q", err, kept)
	}
}

func TestALingeringDaemonStopsByItself(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	e, err := Start(Config{Socket: socket, Linger: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	<-e.Done()
	if _, err := os.Stat(socket); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket is still there: %v", err)
	}
}
