package verbs_test

import (
	"errors"
	"flag"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

const twoPorts = "mlx4,ports=2,gids=connectx"

// onTwoPorts runs f on each device that is like twoPorts.
func onTwoPorts(t *testing.T, f func(s *scene, device string)) {
	onEachHost(t, func(t *testing.T, host verbs.Host) {
		devices := slices.DeleteFunc(devicesOf(t, host), func(d verbs.DeviceInfo) bool { return d.Ports != 2 })
		if len(devices) == 0 && outside() {
			t.Skip("no device has two ports")
		}
		f(&scene{T: t, ctx: patience(t), fabric: verbstest.Attach(t, host)}, devices[0].Name)
	}, twoPorts)
}

func TestEachPortCarriesAndCountsItsOwnTraffic(t *testing.T) {
	onTwoPorts(t, func(s *scene, device string) {
		second := netip.MustParseAddr("127.0.0.2")
		a, b := s.newPeer(device, verbs.QPConfig{Port: 2}), s.newPeer(device, verbs.QPConfig{Source: second})
		equal(s, "the address of port 2", a.QP.Endpoint().GID, second)
		equal(s, "the port of that address", b.QP.Config().Port, 2)
		s.connect(a, b)
		equal(s, "the source", must(a.QP.Query())(s).Address.Source, second)

		sent := func(port int) uint64 { return must(a.Device.Counters(port))(s)["port_xmit_packets"] }
		before1, before2 := sent(1), sent(2)
		data := a.fill(0, 8)
		a.do(a.writeTo(b.MR.Remote(0, 8)))
		b.holds(0, data)
		equal(s, "what port 1 has sent", sent(1)-before1, 0)
		equal(s, "whether port 2 has sent the write and its acknowledgement", sent(2)-before2 >= 2, true)

		wantError(s, errOf(a.Device.QueryPort(3)), syscall.EINVAL, "the port is 3")
		wantError(s, errOf(a.Device.Counters(0)), syscall.EINVAL, "the port is 0")
		wantError(s, errOf(a.PD.CreateQP(verbs.QPConfig{SendCQ: a.CQ, Port: 258})), syscall.EINVAL, "the port is 258")
		wantError(s, a.with(verbs.QPConfig{}).QP.Connect(b.QP.Endpoint(), func(attr *verbs.QPAttr) { attr.Address.Port = 2 }),
			syscall.EINVAL, "the QP on port 1")
	})
}

func TestADatagramIsAnsweredOnItsPortAndInItsVersion(t *testing.T) {
	onTwoPorts(t, func(s *scene, device string) {
		a, b := s.newPeer(device, verbs.QPConfig{Type: verbs.UD}), s.newPeer(device, verbs.QPConfig{Type: verbs.UD, Port: 2})
		for _, v1 := range []bool{true, false} {
			there := must(a.PD.CreateAH(verbs.Address{GID: b.QP.Endpoint().GID, RoCEv1: v1}))(s)
			b.receive(1, 0, 100)
			a.do(verbs.SendWR{To: verbs.Destination{AH: there, QPN: b.QP.Number()}})
			c := b.completes(1, verbs.OpRecv)
			back := c.Sender(b.MR.Bytes())
			equal(s, "RoCEv1", back.RoCEv1, v1)
			a.receive(2, 0, 100)
			b.do(verbs.SendWR{To: verbs.Destination{AH: must(b.PD.CreateAH(back))(s), QPN: c.SrcQP}})
			a.completes(2, verbs.OpRecv)
		}
		onFirst := must(b.PD.CreateAH(verbs.Address{GID: a.QP.Endpoint().GID, Port: 1}))(s)
		wantError(s, b.QP.PostSend(verbs.SendWR{To: verbs.Destination{AH: onFirst}}), syscall.EINVAL, "is on port 1")
	})
}

func TestAConnectionChoosesItsVersionOfRoCE(t *testing.T) {
	onTwoPorts(t, func(s *scene, device string) {
		port := must(s.fabric.Open(device).Port())(s)
		equal(s, "GID 2", port.GIDs[2], port.GIDs[3])
		equal(s, "the types", [2]verbs.GIDType(port.GIDTypes[2:]), [...]verbs.GIDType{verbs.GIDRoCEv1, verbs.GIDRoCEv2})
		for _, v1 := range []bool{false, true} {
			a, b := s.newPeer(device, verbs.QPConfig{}), s.newPeer(device, verbs.QPConfig{})
			s.connect(a, b, func(attr *verbs.QPAttr) { attr.Address.RoCEv1 = v1 })
			equal(s, "RoCEv1", must(a.QP.Query())(s).Address.RoCEv1, v1)
			a.do(a.writeTo(b.MR.Remote(0, 8)))
		}
	})
}

func TestEveryDeviceDescribesItsPort(t *testing.T) {
	onEachDevice(t, func(s *scene, a, _ *peer) {
		port, want := must(a.Device.Port())(s), verbs.GIDRoCEv2
		if a.info.IWARP {
			want = verbs.GIDIWARP
		} else if port.LID != 0 {
			want = verbs.GIDInfiniBand
		}
		if !slices.Contains(port.GIDTypes, want) || len(port.GIDTypes) != len(port.GIDs) {
			s.Errorf("the GIDs %v have the types %v, want %v", port.GIDs, port.GIDTypes, want)
		}
		if want == verbs.GIDRoCEv2 && !slices.Contains(port.GIDTypes, verbs.GIDRoCEv1) {
			wantError(s, a.with(verbs.QPConfig{}).QP.Connect(a.QP.Endpoint(),
				func(attr *verbs.QPAttr) { attr.Address.RoCEv1 = true }), errors.ErrUnsupported, "RoCE v1")
		}
		total := func() (sum uint64) {
			for _, value := range must(a.Device.Counters(1))(s) {
				sum += value
			}
			return sum
		}
		before := total()
		a.do(verbs.SendWR{Op: verbs.OpWrite})
		eventually(s, "a counter has grown", func() bool { return total() > before })
	})
}

func TestAnEventNamesItsPort(t *testing.T) {
	fabric := verbstest.NewFabric(t, twoPorts)
	device := fabric.Open("")
	fabric.Inject("port-down,port=2")
	equal(t, "the event", must(device.NextEvent(patience(t)))(t), verbs.Event{Type: verbs.EventPortError, Port: 2})
	equal(t, "whether port 1 is active", must(device.QueryPort(1))(t).Active, true)
	equal(t, "whether port 2 is active", must(device.QueryPort(2))(t).Active, false)
}

// rxed's ports have one partition, so a refusal is the sign that an index has reached the device.
func TestAPKeyIndexReachesTheDevice(t *testing.T) {
	if *onKernel {
		t.Skip("the kernel's tables differ")
	}
	second := func(attr *verbs.QPAttr) { attr.PKeyIndex = 1 }
	onEachDevice(t, func(s *scene, a, b *peer) {
		qp := a.with(verbs.QPConfig{}).QP
		wantError(s, qp.Modify(second), syscall.EINVAL)
		wantError(s, qp.Connect(b.QP.Endpoint(), second), syscall.EINVAL)
		equal(s, "the index", must(qp.Query())(s).PKeyIndex, 0)
		check(s, qp.Connect(b.QP.Endpoint()))
	})
}

// A NIC writes only the last 20 bytes of the room for an IPv4 header.
func TestSenderIgnoresWhatPrecedesAnIPv4Header(t *testing.T) {
	received := make([]byte, verbs.GRHSize)
	received[0] = 6 << 4
	copy(received[20:], udpFrame{to: ourMAC, dst: ourIP}.bytes(&scene{T: t})[14:])
	equal(t, "the sender", verbs.Completion{GRH: true}.Sender(received), verbs.Address{GID: otherIP, Source: ourIP})
}

var onVLAN = flag.Bool("vlan", false, "say that the default host's first device is an mlx4 on a VLAN")

func TestACompletionTellsItsVLAN(t *testing.T) {
	onEachHost(t, func(t *testing.T, host verbs.Host) {
		if outside() && !*onVLAN {
			t.Skip("it needs -vlan")
		}
		s := &scene{T: t, ctx: patience(t), fabric: verbstest.Attach(t, host)}
		a, b := s.newPeer("", verbs.QPConfig{Type: verbs.UD}), s.newPeer("", verbs.QPConfig{Type: verbs.UD})
		there := b.QP.Endpoint()
		b.receive(1, 0, 100)
		ah := must(a.PD.CreateAH(verbs.Address{GID: there.GID, LID: there.LID, SL: 5}))(t)
		a.do(verbs.SendWR{To: verbs.Destination{AH: ah, QPN: there.QPN}})
		c := b.completes(1, verbs.OpRecv)
		equal(t, "the priority", c.SL, 5)
		if !onStock {
			equal(t, "the priority of the way back", c.Sender(b.MR.Bytes()).SL, 5)
			equal(t, "the VLAN", c.VLAN, 100)
		}
	}, "mlx4,vlan=100")
}
