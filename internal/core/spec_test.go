package core

import (
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

func TestBadSpecificationsNameTheirFault(t *testing.T) {
	for specs, words := range map[string]string{
		"mlx6":                               "one of rxe",
		"rxe,colour=red":                     `unknown key "colour"; this model and link have name, addr`,
		"rxe,ports=2":                        `unknown key "ports"`,
		"mlx4,ports=3":                       "from 1 to 2",
		"mlx4,port2.mtu=256":                 "port2.mtu needs ports=2",
		"mlx4,ports=2,port2.addr=x":          `port2.addr is "x"`,
		"mlx4,ports=2,port2.cqe=32":          "port2.addr, port2.link, port2.mtu",
		"mlx4,gids=all":                      "mlx4 has default, connectx",
		"mlx4,gids=connectx,mode=infiniband": "a table for RoCE",
		"mlx4,gids=connectx" + strings.Repeat(",addr=::1", 16): "can have 15 addresses",
		"rxe,mtu":                            "KEY=VALUE",
		"rxe,vlan=4095":                      "from 1 to 4094",
		"mlx4,mode=infiniband,vlan=1":        "has no VLANs",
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
		if err := CheckDevices(strings.Fields(specs), nil); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", specs, err, words)
		}
	}
}

func TestUnnamedDevicesTakeTheFreeNames(t *testing.T) {
	specs, err := parseSpecs([]string{"rxe", "rxe,name=rxe0", "rxe"}, nil)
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

func TestAnAddressBringsTheVLANOfItsInterface(t *testing.T) {
	tagged := link.GID{Addr: netip.MustParseAddr("192.0.2.1"), Interface: "eth0.7", VLAN: 7}
	machine := Machine{Addresses: []link.GID{{Addr: netip.MustParseAddr("127.0.0.1")}, tagged}}
	for spec, want := range map[string]roce.VLAN{"rxe": 7, "rxe,addr=192.0.2.1": 7, "rxe,vlan=9": 9, "mlx4,mode=infiniband": 0} {
		c, err := New(Config{Clock: new(clock.Clock), Log: slog.New(slog.DiscardHandler), Devices: []string{spec}, Machine: machine})
		if err != nil {
			t.Fatal(err)
		}
		if got := c.Devices()[0].Port(1).VLANOf(tagged.Addr); got != want {
			t.Errorf("%s has the address on %v, want %v", spec, got, want)
		}
		added, err := c.AddLink(device.SoftLink{Name: "soft0", Type: "rxe", Interface: "eth0.7", VLAN: 7}, []netip.Addr{tagged.Addr})
		if err != nil || added.Port(1).VLANOf(tagged.Addr) != 7 {
			t.Errorf("an added device is not on its interface's VLAN: %v", err)
		}
	}
}

func TestALinkThatCannotTagRefusesAVLAN(t *testing.T) {
	links := link.Drivers{"plain": {}, "tagging": {Tags: true}}
	if CheckDevices([]string{"rxe,link=plain,vlan=1"}, links) == nil || CheckDevices([]string{"rxe,link=tagging,vlan=1"}, links) != nil {
		t.Error("vlan= does not follow the driver")
	}
}
