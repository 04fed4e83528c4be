package cm

import (
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

func TestPrivateDataOfAnRNIC(t *testing.T) {
	long := strings.Repeat("x", 255)
	for _, c := range []struct {
		name, server string
		qpType       ib.QPType
		sent, want   string
	}{
		{"short", "rnic", ib.RC, "hi", "hi"},
		{"long", "rnic", ib.RC, long, long},
		{"short, to RoCE", "", ib.RC, "hi", "hi" + strings.Repeat("\x00", 54)},
		{"long, to RoCE", "", ib.RC, long, long},
		{"to the Go library", "rnic", 0, "hi", "hi" + strings.Repeat("\x00", 54)},
	} {
		w := newWorld(t)
		server, client := w.addDaemon("a net 192.0.2.1 "+c.server).start(), w.addDaemon("b net rnic 192.0.2.2").start()
		server.listenOn(server.createAs(abi.PortSpaceTCP, c.qpType), serverAddr, 0)
		w.must(client.connect(client.routeTo(client.create(), parse(serverAddr)), w.param(c.sent)))
		if got := connData(server.expect(abi.CMConnectRequest, 0)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestRejectionsOnAnRNIC(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("erdma_0 rnic 192.0.2.1")
	server, client := d.start(), d.start()
	client.dial(serverAddr)
	client.expect(abi.CMRejected, int32(roce.RejectNoListener))
	client.dialFrom(client.createAs(abi.PortSpaceTCP, ib.RC), serverAddr)
	if data := connData(client.expect(abi.CMRejected, -104)); data != "" {
		t.Errorf("private data %q", data)
	}

	server.listenOn(server.createAs(abi.PortSpaceTCP, ib.RC), serverAddr, 0)
	active := client.dial(serverAddr)
	request := server.expect(abi.CMConnectRequest, 0)
	w.must(server.accept(request.ID, w.param("")))
	client.destroy(active)
	server.expect(abi.CMEstablished, 0)
	server.expect(abi.CMDisconnected, 0)
}

func TestAnRNICCapsTheReadDepthsOfTheQPsThatItConnects(t *testing.T) {
	w := newWorld(t)
	d := w.addDaemon("erdma_0 rnic 192.0.2.1")
	profile := d.Devices[0].Model.Profile()
	profile.MaxInitiatorReads, profile.MaxResponderReads = 64, 32
	var depths [][2]uint8
	d.ConnectQP = func(_ *ib.Owner, _ roce.QPN, attr ib.Attributes) bool {
		depths = append(depths, [2]uint8{attr.MaxReads, attr.MaxDestReads})
		return true
	}
	server, client := d.start(), d.start()
	server.listenOn(server.createAs(abi.PortSpaceTCP, ib.RC), serverAddr, 0)
	client.dialFrom(client.createAs(abi.PortSpaceTCP, ib.RC), serverAddr)
	param := w.param("")
	param.InitiatorDepth, param.ResponderResources = 255, 40
	w.must(server.accept(server.expect(abi.CMConnectRequest, 0).ID, param))
	client.expect(abi.CMEstablished, 0)
	if want := [][2]uint8{{64, 32}, {40, 32}}; !slices.Equal(depths, want) {
		t.Errorf("the server and the client got the depths %v, want %v", depths, want)
	}
}

func FuzzExtent(f *testing.F) {
	f.Add((&message{roce.CMMessage{Body: new(roce.REQ)}, extent{true, 60, []byte("more")}}).encode())
	f.Fuzz(func(t *testing.T, payload []byte) {
		var m message
		if m.decode(payload) != nil {
			return
		}
		if data := (&connection{iWARP: true}).unpack(make([]byte, 56), m.extent); len(data) > 255 {
			t.Errorf("%d bytes of private data", len(data))
		}
	})
}
