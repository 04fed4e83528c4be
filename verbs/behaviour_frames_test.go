package verbs_test

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/rxed-project/rxed/verbs"
)

var (
	ourMAC, otherMAC = net.HardwareAddr{2, 0, 0, 0, 0, 1}, net.HardwareAddr{2, 0, 0, 0, 0, 2}
	ourIP, otherIP   = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
)

// udpFrame describes a frame from otherIP. It has no tag if vlan is 0.
type udpFrame struct {
	to               net.HardwareAddr
	vlan             uint16
	dst              netip.Addr
	srcPort, dstPort layers.UDPPort
	noChecksums      bool
}

func (f udpFrame) bytes(s *scene) []byte {
	s.Helper()
	ethernet := &layers.Ethernet{DstMAC: f.to, SrcMAC: otherMAC, EthernetType: layers.EthernetTypeIPv4}
	all := []gopacket.SerializableLayer{ethernet}
	if f.vlan != 0 {
		all = append(all, &layers.Dot1Q{VLANIdentifier: f.vlan, Type: ethernet.EthernetType})
		ethernet.EthernetType = layers.EthernetTypeDot1Q
	}
	ip := &layers.IPv4{
		Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: otherIP.AsSlice(), DstIP: f.dst.AsSlice(),
	}
	udp := &layers.UDP{SrcPort: f.srcPort, DstPort: f.dstPort}
	check(s, udp.SetNetworkLayerForChecksum(ip))
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: !f.noChecksums}
	check(s, gopacket.SerializeLayers(buffer, options, append(all, ip, udp, gopacket.Payload(pattern(1, 100)))...))
	return buffer.Bytes()
}

func (p *peer) sendFrame(frame []byte, flags verbs.SendFlags) {
	p.s.Helper()
	p.do(verbs.SendWR{Local: p.MR.SGE(0, copy(p.MR.Bytes(), frame)), Flags: flags})
}

// getsFrame requires the oldest receive, which is at offset 0, to complete with a frame.
func (p *peer) getsFrame(frame []byte) verbs.Completion {
	p.s.Helper()
	c := p.completes(1, verbs.OpRecv)
	sameBytes(p.s, p.MR.Bytes()[:c.Length], frame)
	return c
}

func frames() []behaviour {
	raw := verbs.QPConfig{Type: verbs.RawPacket}
	wanted := udpFrame{to: ourMAC, vlan: 5, dst: ourIP, srcPort: 1000, dstPort: 2000}
	return []behaviour{
		{name: "a flow takes only the frames of its rule", config: raw, manual: true, run: func(s *scene, a, b *peer) {
			must(b.QP.CreateFlow(verbs.FlowRule{
				DstMAC: ourMAC, VLAN: 5, Src: otherIP, Dst: ourIP, Protocol: verbs.FlowUDP, SrcPort: 1000, DstPort: 2000,
			}))(s)
			b.receive(1, 0, 2000)
			for _, spoil := range []func(*udpFrame){
				func(f *udpFrame) { f.to = otherMAC }, func(f *udpFrame) { f.vlan++ }, func(f *udpFrame) { f.dst = otherIP },
				func(f *udpFrame) { f.srcPort++ }, func(f *udpFrame) { f.dstPort++ },
			} {
				other := wanted
				spoil(&other)
				a.sendFrame(other.bytes(s), 0)
			}
			a.sendFrame(wanted.bytes(s), 0)
			b.getsFrame(wanted.bytes(s))
		}},
		{name: "the flow of the lowest priority wins until it is closed", config: raw, manual: true, run: func(s *scene, a, b *peer) {
			second := s.newPeer(b.info.Name, raw)
			must(second.QP.CreateFlow(verbs.FlowRule{Priority: 2, DstMAC: ourMAC}))(s)
			must(second.QP.CreateFlow(verbs.FlowRule{DstMAC: ourMAC, Protocol: verbs.FlowTCP}))(s)
			flow := must(b.QP.CreateFlow(verbs.FlowRule{Priority: 1, DstMAC: ourMAC}))(s)
			wantError(s, b.QP.Close(), syscall.EBUSY, flow.String())
			second.receive(1, 0, 2000)
			b.receive(1, 0, 2000)
			a.sendFrame(wanted.bytes(s), 0)
			b.getsFrame(wanted.bytes(s))
			check(s, flow.Close())
			short := wanted.bytes(s)[:60]
			a.do(verbs.SendWR{Inline: short})
			second.getsFrame(short)
		}},
		{name: "a default flow takes what no other does", config: raw, manual: true, run: func(s *scene, a, b *peer) {
			must(b.QP.CreateFlow(verbs.FlowRule{Type: verbs.FlowMulticastDefault}))(s)
			b.receive(1, 0, 2000)
			frame := udpFrame{to: net.HardwareAddr{1, 0, 0x5e, 0, 0, 9}, dst: netip.MustParseAddr("224.0.0.9")}.bytes(s)
			a.sendFrame(frame, 0)
			b.getsFrame(frame)
		}},
		{name: "the device makes and checks checksums", config: raw, manual: true, run: func(s *scene, a, b *peer) {
			must(b.QP.CreateFlow(verbs.FlowRule{DstMAC: ourMAC}))(s)
			blank := wanted
			blank.noChecksums = true
			b.receive(1, 0, 2000)
			a.sendFrame(blank.bytes(s), verbs.Checksum)
			equal(s, "ChecksumOK", b.getsFrame(wanted.bytes(s)).ChecksumOK, true)
			b.receive(1, 0, 2000)
			a.sendFrame(blank.bytes(s), 0)
			equal(s, "ChecksumOK without the flag", b.getsFrame(blank.bytes(s)).ChecksumOK, false)
		}},
		{name: "checksums of datagrams", config: verbs.QPConfig{Type: verbs.UD}, alone: true, run: func(s *scene, a, b *peer) {
			// IPoIB's header takes the place of Ethernet's.
			packet := func(f udpFrame) []byte { return slices.Concat([]byte{8, 0, 0, 0}, f.bytes(s)[14:]) }
			blank := packet(udpFrame{to: ourMAC, dst: ourIP, noChecksums: true})
			send := verbs.SendWR{Local: a.MR.SGE(0, copy(a.MR.Bytes(), blank)), Flags: verbs.Checksum, To: a.To}
			if !a.info.UDChecksums || a.QP.Endpoint().LID == 0 {
				wantError(s, a.QP.PostSend(send), errors.ErrUnsupported, "checksums")
				return
			}
			b.receive(1, 0, 2000)
			a.do(send)
			equal(s, "ChecksumOK", b.completes(1, verbs.OpRecv).ChecksumOK, true)
			b.holds(verbs.GRHSize, packet(udpFrame{to: ourMAC, dst: ourIP}))
		}},
		{name: "bad frames and rules are named", config: raw, alone: true, manual: true, run: func(s *scene, a, _ *peer) {
			flow := func(rule verbs.FlowRule) error { return errOf(a.QP.CreateFlow(rule)) }
			for words, err := range map[string]error{
				"Ethernet header":   a.QP.PostSend(verbs.SendWR{Local: a.MR.SGE(0, 13)}),
				"cannot do a Write": a.QP.PostSend(verbs.SendWR{Op: verbs.OpWrite}),
				"raw packet QPs":    errOf(a.with(verbs.QPConfig{}).QP.CreateFlow(verbs.FlowRule{})),
				"has 5 bytes":       flow(verbs.FlowRule{DstMAC: ourMAC[:5]}),
				"only IPv4":         flow(verbs.FlowRule{Dst: netip.IPv6Loopback()}),
				"needs a Protocol":  flow(verbs.FlowRule{DstPort: 1}),
				"protocol 1 is":     flow(verbs.FlowRule{Protocol: 1}),
				"VLAN is 4096":      flow(verbs.FlowRule{VLAN: 4096}),
				"Priority is -1":    flow(verbs.FlowRule{Priority: -1}),
				"only a normal":     flow(verbs.FlowRule{Type: verbs.FlowSniffer, VLAN: 1}),
				"9 is no type":      flow(verbs.FlowRule{Type: 9}),
			} {
				wantError(s, err, syscall.EINVAL, words)
			}
			astray := verbs.SendWR{Local: verbs.SGE{Addr: 8, Length: 60, Key: a.MR.SGE(0, 0).Key}}
			if onStock {
				wantError(s, a.QP.PostSend(astray), syscall.EINVAL, "open region")
			} else {
				a.refused(astray, verbs.StatusLocalProtection)
			}
		}},
	}
}
