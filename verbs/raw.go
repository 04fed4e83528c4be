package verbs

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	macSize, ethernetHeaderSize = 6, 14
	maxVLAN, maxFlowPriority    = 0xfff, 0xfff
)

// checkFrame checks a send on a raw packet QP, or one that asks for checksums.
func (qp *QP) checkFrame(wr *SendWR) error {
	d, raw := qp.device, qp.config.Type == RawPacket
	// Providers look for the header in the first range.
	if start := max(int(wr.Local.Length), len(wr.Inline)); raw && start < ethernetHeaderSize {
		return invalid("a frame needs its Ethernet header of 14 bytes in Local or Inline, which has %d", start)
	}
	switch {
	case wr.Flags&Checksum == 0, raw && d.info.RawChecksums:
		return nil
	case qp.config.Type == UD && d.info.UDChecksums && qp.endpoint.LID != 0:
		return nil
	}
	return d.lacks("checksums on this " + qp.config.Type.String() + " QP")
}

// VLAN is the ID in an 802.1Q tag, or 0 for none.
type VLAN = roce.VLAN

// FlowType says which frames a flow is offered.
type FlowType uint8

// The types of flow.
const (
	FlowNormal           = FlowType(abi.FlowNormal)           // those that match its rule
	FlowDefault          = FlowType(abi.FlowAllDefault)       // those that no normal flow takes
	FlowMulticastDefault = FlowType(abi.FlowMulticastDefault) // the multicast ones among those
	FlowSniffer          = FlowType(abi.FlowSniffer)          // a copy of each
)

// FlowProtocol is a protocol that a flow can match.
type FlowProtocol uint8

// The protocols, by their numbers in IP.
const (
	FlowTCP FlowProtocol = 6
	FlowUDP FlowProtocol = 17
)

// FlowRule says which frames go to a raw packet QP. The fields from DstMAC on are for [FlowNormal] alone,
// and one that is zero matches any frame.
type FlowRule struct {
	Type FlowType
	// Priority, from 0 to 4095, decides between rules that match: the lowest wins.
	Priority int

	DstMAC net.HardwareAddr
	VLAN   VLAN
	// Src and Dst are IPv4 addresses.
	Src, Dst netip.Addr
	// The ports need a Protocol.
	Protocol         FlowProtocol
	SrcPort, DstPort uint16
}

// Flow is a [FlowRule] in force.
type Flow struct{ resource }

// CreateFlow steers frames from the port of a raw packet QP to that QP.
func (qp *QP) CreateFlow(rule FlowRule) (*Flow, error) {
	d, flow := qp.device, new(Flow)
	return create(d, "create a flow to "+qp.name, kindFlow, flow, func() error {
		if qp.config.Type != RawPacket {
			return invalid("flows lead to raw packet QPs, and it is a %s QP", qp.config.Type)
		}
		if err := rule.check(); err != nil {
			return err
		}
		specs := rule.specs()
		request := abi.CreateFlow{QPHandle: qp.handle, FlowAttr: abi.FlowAttr{
			Type: abi.FlowType(rule.Type), Priority: uint16(rule.Priority), Port: uint8(qp.config.Port),
			NumOfSpecs: uint8(len(specs)), Size: uint16(len(slices.Concat(specs...))),
		}}
		var made abi.FlowHandle
		err := channel.Run(d.file, abi.CmdExtended|abi.CmdCreateFlow,
			slices.Concat(abi.Bytes(&request), slices.Concat(specs...)), abi.Bytes(&made), channel.DriverData{})
		if err == nil {
			flow.created(made.FlowHandle, "flow %d", uint32(made.FlowHandle))
		}
		return err
	}, &qp.resource)
}

func (r *FlowRule) hasIP() bool { return r.Src.IsValid() || r.Dst.IsValid() || r.Protocol != 0 }

func (r *FlowRule) check() error {
	switch {
	case r.Type > FlowSniffer:
		return invalid("%d is no type of flow", r.Type)
	case r.Type != FlowNormal && (len(r.DstMAC) > 0 || r.VLAN != 0 || r.hasIP()):
		return invalid("only a normal flow matches fields")
	case len(r.DstMAC) != 0 && len(r.DstMAC) != macSize:
		return invalid("DstMAC has %d bytes, not 6", len(r.DstMAC))
	case plain(r.Src).Is6() || plain(r.Dst).Is6():
		return invalid("a flow matches only IPv4 addresses")
	case r.Protocol != 0 && r.Protocol != FlowTCP && r.Protocol != FlowUDP:
		return invalid("protocol %d is neither FlowTCP nor FlowUDP", r.Protocol)
	case r.Protocol == 0 && r.SrcPort|r.DstPort != 0:
		return invalid("a port needs a Protocol")
	}
	return cmp.Or(checkSize("Priority", r.Priority, 0, maxFlowPriority), checkSize("VLAN", int(r.VLAN), 0, maxVLAN))
}

// specs returns a specification for each layer down to the last that the rule looks at.
func (r *FlowRule) specs() (specs [][]byte) {
	if r.Type != FlowNormal {
		return nil
	}
	var ethernet [2]abi.FlowEthernet
	match(ethernet[0].DstMAC[:], ethernet[1].DstMAC[:], r.DstMAC)
	if r.VLAN != 0 {
		binary.BigEndian.PutUint16(ethernet[0].VLANTag[:], uint16(r.VLAN))
		binary.BigEndian.PutUint16(ethernet[1].VLANTag[:], maxVLAN)
	}
	specs = append(specs, flowSpec(abi.FlowSpecEthernet, &ethernet))
	if r.hasIP() {
		var ip [2]abi.FlowIPv4
		match(ip[0].SrcIP[:], ip[1].SrcIP[:], plain(r.Src).AsSlice())
		match(ip[0].DstIP[:], ip[1].DstIP[:], plain(r.Dst).AsSlice())
		specs = append(specs, flowSpec(abi.FlowSpecIPv4, &ip))
	}
	if r.Protocol != 0 {
		var ports [2]abi.FlowPorts
		match(ports[0].SrcPort[:], ports[1].SrcPort[:], portBytes(r.SrcPort))
		match(ports[0].DstPort[:], ports[1].DstPort[:], portBytes(r.DstPort))
		kind := abi.FlowSpecUDP
		if r.Protocol == FlowTCP {
			kind = abi.FlowSpecTCP
		}
		specs = append(specs, flowSpec(kind, &ports))
	}
	return specs
}

// match makes a field of a filter compare all of wanted, which may be empty.
func match(value, mask, wanted []byte) {
	for i, b := range wanted {
		value[i], mask[i] = b, 0xff
	}
}

func portBytes(port uint16) []byte {
	if port == 0 {
		return nil
	}
	return binary.BigEndian.AppendUint16(nil, port)
}

func flowSpec[Filter any](kind abi.FlowSpecType, valueAndMask *[2]Filter) []byte {
	header := abi.FlowSpec{Type: kind, Size: uint16(abi.Size[abi.FlowSpec]() + abi.Size[[2]Filter]())}
	return slices.Concat(abi.Bytes(&header), abi.Bytes(valueAndMask))
}

// Close ends the flow.
func (f *Flow) Close() error { return closeObject(f) }

func (f *Flow) destroy() error {
	return tell(f.device, abi.CmdExtended|abi.CmdDestroyFlow, abi.FlowHandle{FlowHandle: f.handle})
}
