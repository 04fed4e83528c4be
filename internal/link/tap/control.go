package tap

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

// This file speaks ARP, neighbour discovery, ping, IGMPv2 and MLDv1.

const (
	pingHopLimit = 64
	// discoveryHopLimit proves that no router has forwarded a message.
	discoveryHopLimit = 255

	solicitedFlag = 0x40
	overrideFlag  = 0x20
)

var allNodes = netip.IPv6LinkLocalAllNodes()

func addrOf(ip []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr
}

// solicitedNode returns the group in which an IPv6 address is asked for.
func solicitedNode(addr netip.Addr) netip.Addr {
	a := addr.As16()
	return netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, a[13], a[14], a[15]})
}

// answer handles a frame that is not RoCE.
func (s *station) answer(frame []byte) {
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy)
	all := slices.DeleteFunc(slices.Clone(packet.Layers()), func(l gopacket.Layer) bool {
		return l.LayerType() == layers.LayerTypeDot1Q
	})
	if len(all) < 2 {
		return
	}
	from := roce.MAC(frame[6:])
	switch network := all[1].(type) {
	case *layers.ARP:
		s.answerARP(network)
	case *layers.IPv4:
		if len(all) > 2 {
			s.answerIPv4(from, network, all[2])
		}
	case *layers.IPv6:
		if icmp, ok := packet.Layer(layers.LayerTypeICMPv6).(*layers.ICMPv6); ok {
			s.answerIPv6(from, network, icmp, packet)
		}
	}
}

func (s *station) answerARP(arp *layers.ARP) {
	sender, target := addrOf(arp.SourceProtAddress), addrOf(arp.DstProtAddress)
	if arp.Protocol != layers.EthernetTypeIPv4 || !sender.Is4() || len(arp.SourceHwAddress) != len(s.mac) {
		return
	}
	mac := roce.MAC(arp.SourceHwAddress)
	s.neighbours.learn(sender, mac, s.owns(target))
	if arp.Operation == layers.ARPRequest && s.owns(target) {
		s.sendARP(layers.ARPReply, target, sender, mac)
	}
}

func (s *station) answerIPv4(from roce.MAC, ip *layers.IPv4, inner gopacket.Layer) {
	if ip.Protocol == layers.IPProtocolIGMP && len(ip.Payload) > 0 &&
		layers.IGMPType(ip.Payload[0]) == layers.IGMPMembershipQuery {
		s.reportMemberships(netip.Addr.Is4)
	}
	src, dst := addrOf(ip.SrcIP), addrOf(ip.DstIP)
	if ping, ok := inner.(*layers.ICMPv4); ok && ping.TypeCode.Type() == layers.ICMPv4TypeEchoRequest && s.owns(dst) {
		s.emit(from, layers.EthernetTypeIPv4, ipv4(dst, src, layers.IPProtocolICMPv4, pingHopLimit),
			&layers.ICMPv4{
				TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoReply, 0), Id: ping.Id, Seq: ping.Seq,
			},
			gopacket.Payload(ping.Payload))
	}
}

func (s *station) answerIPv6(from roce.MAC, ip *layers.IPv6, icmp *layers.ICMPv6, packet gopacket.Packet) {
	src, dst := addrOf(ip.SrcIP), addrOf(ip.DstIP)
	switch kind := icmp.TypeCode.Type(); {
	case kind == layers.ICMPv6TypeEchoRequest && s.owns(dst):
		s.sendICMPv6(from, dst, src, pingHopLimit, layers.ICMPv6TypeEchoReply, gopacket.Payload(icmp.Payload))
	case kind == layers.ICMPv6TypeMLDv1MulticastListenerQueryMessage:
		s.reportMemberships(netip.Addr.Is6)
	case ip.HopLimit != discoveryHopLimit:
		return
	}
	if ns, ok := packet.Layer(layers.LayerTypeICMPv6NeighborSolicitation).(*layers.ICMPv6NeighborSolicitation); ok {
		switch target := addrOf(ns.TargetAddress); {
		case !s.owns(target):
		case src.IsUnspecified(): // another station means to take our address
			s.advertise(target, allNodes, roce.MulticastMAC(allNodes), overrideFlag)
		default:
			s.neighbours.learn(src, linkAddress(ns.Options, layers.ICMPv6OptSourceAddress, from), true)
			s.advertise(target, src, from, solicitedFlag|overrideFlag)
		}
	}
	if na, ok := packet.Layer(layers.LayerTypeICMPv6NeighborAdvertisement).(*layers.ICMPv6NeighborAdvertisement); ok {
		s.neighbours.learn(addrOf(na.TargetAddress), linkAddress(na.Options, layers.ICMPv6OptTargetAddress, from),
			false)
	}
}

func linkAddress(options layers.ICMPv6Options, kind layers.ICMPv6Opt, otherwise roce.MAC) roce.MAC {
	for _, o := range options {
		if o.Type == kind && len(o.Data) == len(otherwise) {
			return roce.MAC(o.Data)
		}
	}
	return otherwise
}

// solicit asks for a neighbour's MAC address.
func (s *station) solicit(addr netip.Addr) {
	if addr.Is4() {
		s.sendARP(layers.ARPRequest, s.sourceFor(addr), addr, roce.MAC{})
		return
	}
	group := solicitedNode(addr)
	s.sendICMPv6(roce.MulticastMAC(group), s.sourceFor(addr), group, discoveryHopLimit,
		layers.ICMPv6TypeNeighborSolicitation,
		&layers.ICMPv6NeighborSolicitation{
			TargetAddress: addr.AsSlice(),
			Options:       layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: s.mac[:]}},
		})
}

// announce tells the network where our addresses are now.
func (s *station) announce() {
	for _, addr := range s.addresses() {
		if addr.Is4() {
			s.sendARP(layers.ARPRequest, addr, addr, roce.MAC{})
		} else {
			s.advertise(addr, allNodes, roce.MulticastMAC(allNodes), overrideFlag)
		}
	}
	s.reportMemberships(netip.Addr.IsValid)
}

func (s *station) advertise(target, to netip.Addr, toMAC roce.MAC, flags uint8) {
	s.sendICMPv6(toMAC, target, to, discoveryHopLimit, layers.ICMPv6TypeNeighborAdvertisement,
		&layers.ICMPv6NeighborAdvertisement{
			Flags: flags, TargetAddress: target.AsSlice(),
			Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: s.mac[:]}},
		})
}

// reportMemberships reports the chosen groups, those of neighbour discovery included.
func (s *station) reportMemberships(chosen func(netip.Addr) bool) {
	groups := slices.Clone(s.groups)
	for _, addr := range s.addresses() {
		if addr.Is6() {
			groups = append(groups, solicitedNode(addr), solicitedNode(s.linkLocal()))
		}
	}
	slices.SortFunc(groups, netip.Addr.Compare)
	for _, group := range slices.Compact(groups) {
		if chosen(group) {
			s.reportMembership(group)
		}
	}
}

func (s *station) reportMembership(group netip.Addr) {
	to := roce.MulticastMAC(group)
	if group.Is6() {
		ip := ipv6(s.linkLocal(), group, 1)
		icmp := icmpv6(ip, layers.ICMPv6TypeMLDv1MulticastListenerReportMessage)
		ip.NextHeader = layers.IPProtocolIPv6HopByHop
		routerAlert := gopacket.Payload{byte(layers.IPProtocolICMPv6), 0, 5, 2, 0, 0, 1, 0}
		s.emit(to, layers.EthernetTypeIPv6, ip, routerAlert, icmp,
			gopacket.Payload(append(make([]byte, 4), group.AsSlice()...)))
		return
	}
	// gopacket cannot write IGMP, but ICMP has the same header and checksum.
	g := group.As4()
	report := &layers.ICMPv4{
		TypeCode: layers.CreateICMPv4TypeCode(uint8(layers.IGMPMembershipReportV2), 0),
		Id:       uint16(g[0])<<8 | uint16(g[1]), Seq: uint16(g[2])<<8 | uint16(g[3]),
	}
	ip := ipv4(s.sourceFor(group), group, layers.IPProtocolIGMP, 1)
	ip.Options = []layers.IPv4Option{{OptionType: 0x94, OptionLength: 4, OptionData: []byte{0, 0}}} // router alert
	s.emit(to, layers.EthernetTypeIPv4, ip, report)
}

// sendARP broadcasts unless it knows the target's MAC address.
func (s *station) sendARP(operation uint16, sender, target netip.Addr, targetMAC roce.MAC) {
	to := ethernet.Broadcast()
	if isUnicast(targetMAC) {
		to = targetMAC
	}
	s.emit(to, layers.EthernetTypeARP, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
		SourceHwAddress: s.mac[:], SourceProtAddress: sender.AsSlice(),
		DstHwAddress: targetMAC[:], DstProtAddress: target.AsSlice(),
	})
}

func (s *station) sendICMPv6(to roce.MAC, src, dst netip.Addr, hopLimit, kind uint8, body gopacket.SerializableLayer) {
	ip := ipv6(src, dst, hopLimit)
	s.emit(to, layers.EthernetTypeIPv6, ip, icmpv6(ip, kind), body)
}

func ipv4(src, dst netip.Addr, protocol layers.IPProtocol, ttl uint8) *layers.IPv4 {
	return &layers.IPv4{Version: 4, TTL: ttl, Protocol: protocol, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
}

func ipv6(src, dst netip.Addr, hopLimit uint8) *layers.IPv6 {
	return &layers.IPv6{
		Version: 6, HopLimit: hopLimit, NextHeader: layers.IPProtocolICMPv6, SrcIP: src.AsSlice(), DstIP: dst.AsSlice(),
	}
}

func icmpv6(ip *layers.IPv6, kind uint8) *layers.ICMPv6 {
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}
	_ = icmp.SetNetworkLayerForChecksum(ip) // it fails only for other kinds of layer
	return icmp
}

// emit sends a control frame. All these protocols recover from losing one.
func (s *station) emit(to roce.MAC, kind layers.EthernetType, stack ...gopacket.SerializableLayer) {
	header := &layers.Ethernet{
		DstMAC: net.HardwareAddr(to[:]), SrcMAC: net.HardwareAddr(s.mac[:]), EthernetType: kind,
	}
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if vlan := s.port.VLAN; vlan != 0 {
		header.EthernetType = layers.EthernetTypeDot1Q
		tag := &layers.Dot1Q{VLANIdentifier: uint16(vlan), Type: kind}
		stack = slices.Insert(stack, 0, gopacket.SerializableLayer(tag))
	}
	stack = slices.Insert(stack, 0, gopacket.SerializableLayer(header))
	if gopacket.SerializeLayers(buffer, options, stack...) == nil {
		_ = s.transmit(buffer.Bytes())
	}
}
