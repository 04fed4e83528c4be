// Package rocelayer teaches gopacket RoCEv2. Importing it registers the layer
// for UDP port 4791.
//
// It is apart from package roce so that other programs do not link gopacket.
package rocelayer

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/rxed-project/rxed/wire/roce"
)

// LayerType is the type of [RoCE]. Its number is the UDP port's.
var LayerType = gopacket.RegisterLayerType(roce.Port, gopacket.LayerTypeMetadata{
	Name: "RoCEv2", Decoder: gopacket.DecodeFunc(decode),
})

//nolint:gochecknoinits // gopacket finds layers through its own global tables.
func init() { layers.RegisterUDPPortLayerType(roce.Port, LayerType) }

// RoCE is the payload of a RoCEv2 datagram, as a [gopacket.DecodingLayer] and a
// [gopacket.SerializableLayer].
type RoCE struct {
	Packet roce.Packet
	ICRC   uint32

	datagram []byte
	envelope func() (roce.Envelope, error)
}

func decode(data []byte, b gopacket.PacketBuilder) error {
	r := new(RoCE)
	if err := r.DecodeFromBytes(data, b); err != nil {
		return err
	}
	b.AddLayer(r)
	return b.NextDecoder(r.NextLayerType())
}

// DecodeFromBytes decodes a UDP payload. It does not check the ICRC; see [RoCE.Verify].
func (r *RoCE) DecodeFromBytes(data []byte, _ gopacket.DecodeFeedback) error {
	end := max(len(data)-roce.ICRCLen, 0)
	if err := r.Packet.Decode(data[:end]); err != nil {
		return err
	}
	r.datagram, r.ICRC = data, binary.LittleEndian.Uint32(data[end:])
	return nil
}

// LayerType returns [LayerType].
func (*RoCE) LayerType() gopacket.LayerType { return LayerType }

// CanDecode returns [LayerType].
func (*RoCE) CanDecode() gopacket.LayerClass { return LayerType }

// NextLayerType returns [gopacket.LayerTypePayload].
func (*RoCE) NextLayerType() gopacket.LayerType { return gopacket.LayerTypePayload }

// LayerContents returns the transport headers as they were decoded.
func (r *RoCE) LayerContents() []byte {
	headers := roce.Packet{Opcode: r.Packet.Opcode}
	return r.datagram[:min(headers.Len(), len(r.datagram))]
}

// LayerPayload returns the payload, without padding or ICRC.
func (r *RoCE) LayerPayload() []byte { return r.Packet.Payload }

var errNoEnvelope = errors.New("rocelayer: the ICRC needs an IPv4 or IPv6 layer and a UDP layer; call SetLayersForICRC")

// SetLayersForICRC names the layers around r, which the ICRC covers.
func (r *RoCE) SetLayersForICRC(network gopacket.NetworkLayer, udp *layers.UDP) {
	r.envelope = func() (e roce.Envelope, err error) {
		var src, dst []byte
		switch ip := network.(type) {
		case *layers.IPv4:
			src, dst = ip.SrcIP, ip.DstIP
			e.ID, e.MayFragment = ip.Id, ip.Flags&layers.IPv4DontFragment == 0
		case *layers.IPv6:
			src, dst = ip.SrcIP, ip.DstIP
		}
		e.Src, _ = netip.AddrFromSlice(src)
		e.Dst, _ = netip.AddrFromSlice(dst)
		if !e.Src.IsValid() || !e.Dst.IsValid() || udp == nil {
			return e, errNoEnvelope
		}
		e.SrcPort = uint16(udp.SrcPort)
		return e, nil
	}
}

func (r *RoCE) currentEnvelope() (roce.Envelope, error) {
	if r.envelope == nil {
		return roce.Envelope{}, errNoEnvelope
	}
	return r.envelope()
}

// Verify checks the ICRC of the decoded bytes. Call [RoCE.SetLayersForICRC] first.
func (r *RoCE) Verify() error {
	e, err := r.currentEnvelope()
	if err != nil {
		return err
	}
	return e.Verify(r.datagram)
}

// SerializeTo puts the packet and its ICRC in b. Bytes already in b, from a
// following [gopacket.Payload], take the place of Packet.Payload. With
// ComputeChecksums it sets r.ICRC; call [RoCE.SetLayersForICRC] first.
func (r *RoCE) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	p := r.Packet
	if len(b.Bytes()) > 0 {
		p.Payload = b.Bytes()
	}
	datagram := p.Append(nil)
	if len(datagram) < len(b.Bytes())+(&roce.Packet{Opcode: p.Opcode}).Len() {
		return roce.ErrLength // the opcode carries no payload
	}
	if opts.ComputeChecksums {
		e, err := r.currentEnvelope()
		if err != nil {
			return err
		}
		r.ICRC = e.ICRC(datagram)
	}
	datagram = binary.LittleEndian.AppendUint32(datagram, r.ICRC)
	if _, err := b.PrependBytes(len(datagram) - len(b.Bytes())); err != nil {
		return err
	}
	copy(b.Bytes(), datagram)
	return nil
}
