package emulator

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/link"
)

func TestBadSpecificationsNameTheirFault(t *testing.T) {
	for specs, words := range map[string]string{
		"mlx5":                               "one of rxe",
		"rxe,colour=red":                     `unknown key "colour"; this model and link have name, addr`,
		"rxe,mtu":                            "KEY=VALUE",
		"rxe,mtu=1500":                       "must be 256",
		"rxe,mtu=256,mtu=512":                "given twice",
		"rxe,addr=localhost":                 "must be an IP address",
		"rxe,addr=224.0.0.1":                 "one host",
		"rxe,link=pigeon":                    "local",
		"rxe,name=rxe/../x":                  "cannot be a name",
		"rxe,name=eth0":                      "must start with",
		"rxe,name=rxe7 rxe,name=rxe7":        "another device is named rxe7",
		strings.Repeat("rxe ", maxDevices+1): "not 33",
	} {
		if err := CheckDevices(strings.Fields(specs)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", specs, err, words)
		}
	}
}

func TestUnnamedDevicesTakeTheFreeNames(t *testing.T) {
	specs, err := parseSpecs([]string{"rxe", "rxe,name=rxe0", "rxe"})
	if err != nil || specs[0].name != "rxe1" || specs[2].name != "rxe2" {
		t.Errorf("got %+v, %v", specs, err)
	}
}

func TestLocalGIDs(t *testing.T) {
	gids := func(text string) (table []link.GID) {
		for field := range strings.FieldsSeq(text) {
			addr, name, _ := strings.Cut(field, "@")
			table = append(table, link.GID{Addr: netip.MustParseAddr(addr), Interface: name})
		}
		return table
	}
	for _, c := range []struct {
		own        []netip.Prefix
		host, want string
	}{
		{nil, "::1@lo 127.0.0.1@lo 127.0.0.1@lo 192.0.2.1@eth0", "::1@lo 127.0.0.1@lo 192.0.2.1@eth0"},
		{nil, "127.0.0.1@lo 192.0.2.1@eth0", "127.0.0.1@lo 127.0.0.1@lo 192.0.2.1@eth0"},
		{[]netip.Prefix{netip.MustParsePrefix("192.0.2.9/24")}, "::1@lo 127.0.0.1@lo", "192.0.2.9@lo 192.0.2.9@lo"},
	} {
		if got := localGIDs(c.own, gids(c.host)); !slices.Equal(got, gids(c.want)) {
			t.Errorf("on %s, got %v, want %s", c.host, got, c.want)
		}
	}
}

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
	newRig(t, first)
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
	e, err := Start(Config{Socket: filepath.Join(t.TempDir(), "s"), Linger: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	<-e.Done()
	if _, err := os.Stat(e.socket.path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket is still there: %v", err)
	}
}
