package core

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/clock"
)

func TestHostsHaveLIDsOfTheirOwn(t *testing.T) {
	config := Config{Clock: new(clock.Clock), Log: slog.New(slog.DiscardHandler)}
	for n := range byte(64) {
		host := ClusterHost{fmt.Sprint("host", n+1), netip.AddrFrom4([4]byte{10, 0, 0, n + 1})}
		config.Cluster.Hosts = append(config.Cluster.Hosts, host)
	}
	config.Devices = []string{"rxe", "rxe", "mlx4,mode=infiniband"}
	c, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	for i, host := range config.Cluster.Hosts {
		if lid := c.DevicesOn(host.Name)[2].Ports[0].LID; int(lid) != i+1 {
			t.Errorf("%s has LID %d", host.Name, lid)
		}
	}
	config.Devices = []string{"mlx4,mode=infiniband,ports=2"}
	if _, err := New(config); err == nil || !strings.Contains(err.Error(), "127 InfiniBand ports") {
		t.Errorf("128 ports gave %v", err)
	}
}
