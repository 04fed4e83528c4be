package network_test

import (
	"slices"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestVLANsOnTheLocalLink(t *testing.T) {
	h := harness.New(t)
	daemon := h.Serve("--device", "mlx4,vlan=100", "--device", "mlx4,vlan=100", "--device", "mlx4,vlan=200",
		"--device", "rxe,vlan=100,addr=10.1.0.1", "--device", "rxe,addr=10.1.0.2")
	h.Rxed("status").Check().MustContain("[1] 10.1.0.1 on VLAN 100")
	ethernetCase(h, "vlan_datagrams").Result().MustSucceed().
		MustContain("the packets are on VLAN 100, and 127.0.0.1 of QP", "is on VLAN 200", "has no checksum offload")

	pingpong := func(server, client string) harness.Pair {
		return h.Pair("ibv_rc_pingpong", "-g", "1", "-n", "5", "-l", "3", "-e").Devices(server, client)
	}
	tagged := pingpong("mlx4_0", "rxe0")
	tagged.Client = tagged.Client.With("--pcap", "vlan.pcapng")
	tagged.Succeed()
	if got := fieldsOf(h, "vlan.pcapng", "infiniband", "vlan.id", "vlan.priority"); !slices.Equal(got, []string{"100,3"}) {
		t.Errorf("the frames have the VLANs and priorities %q", got)
	}
	_, client := pingpong("rxe1", "mlx4_0").With("--fault", "timescale=100").Start()
	client.Wait().MustFail().MustContain("the packets are on VLAN 100, and 10.1.0.2 of QP", "is on no VLAN")

	m := machine{Host: h, Daemon: daemon, rdma: [2]string{ipv4: "10.1.0.1"}}
	connection := rping(m, m, ipv4)
	connection.Client = connection.Client.Args("-I", "127.0.0.1").With("--only", "mlx4_0")
	connection.Check()
	h.Run("rping", "-c", "-a", "10.1.0.1").With("--only", "mlx4_2").Result().MustFail().MustContain("[cm-unresolved]")
}

func TestVLANsOverTAP(t *testing.T) {
	h := harness.NewIsolated(t)
	addBridge(h, 1)
	addTAP(h, "tap0", 1500)
	addTAP(h, "tap1", 1500)
	h.Serve("--device", "mlx4,link=tap:tap0,vlan=100,addr=10.9.0.101/24",
		"--device", "rxe,link=tap:tap1,vlan=100,addr=10.9.0.102/24")
	wire := h.Command("dumpcap", "-i", "tap0", "-f", "vlan", "-c", "20", "-w", "-").Privileged().Start()
	wire.AwaitOutput("File: ")
	h.Pair("ibv_rc_pingpong", "-g", "1", "-n", "20", "-l", "3", "-e").Devices("mlx4_0", "rxe0").Check()
	file := h.WriteFile("wire.pcapng", []byte(wire.Wait().MustSucceed().Stdout))
	got := fieldsOf(h, file, "arp || infiniband", "vlan.id", "vlan.priority", "vlan.etype")
	if want := []string{"100,0,0x0806", "100,3,0x0800"}; !slices.Equal(got, want) {
		t.Errorf("the wire has the tags %q, want %q", got, want)
	}
}
