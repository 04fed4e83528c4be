package nldev

import (
	"encoding/binary"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

// chosenDevices returns the device that the request names, or all for a dump.
func (q *request) chosenDevices() ([]Device, error) {
	if q.isDump() {
		return q.system.Devices(), nil
	}
	d, err := q.device()
	if err != nil {
		return nil, err
	}
	return []Device{d}, nil
}

func (q *request) getDevices() error {
	devices, err := q.chosenDevices()
	for _, d := range devices {
		q.answer(d, func(e *encoder) { describeDevice(e, d) })
	}
	return err
}

func describeDevice(e *encoder, d Device) {
	const channelAdapter, rnic = 1, 4
	p, guid := d.Model.Profile(), binary.BigEndian.Uint64(d.GUID[:])
	nodeType, protocol := uint8(channelAdapter), "roce"
	switch {
	case p.RNIC:
		nodeType, protocol = rnic, "iw"
	case p.InfiniBand:
		protocol = "ib"
	}
	e.Uint32(abi.NldevAttrPortIndex, uint32(len(d.Ports)))
	e.Uint64(abi.NldevAttrCapFlags, uint64(p.Caps))
	if p.Firmware != 0 {
		e.String(abi.NldevAttrFWVersion, p.FirmwareVersion())
	}
	e.Uint64(abi.NldevAttrNodeGUID, guid)
	e.Uint64(abi.NldevAttrSysImageGUID, guid)
	e.Uint8(abi.NldevAttrDevNodeType, nodeType)
	e.String(abi.NldevAttrDevProtocol, protocol)
}

func (q *request) getPorts() error {
	if !q.isDump() {
		d, port, err := q.port()
		if err == nil {
			q.answerPort(d, port)
		}
		return err
	}
	d, err := q.device()
	if err != nil {
		return err
	}
	for _, port := range d.Ports {
		q.answerPort(d, port)
	}
	return nil
}

func (q *request) answerPort(d Device, port *link.Port) {
	const linkLocalPrefix = 0xfe80 << 48
	state, physical := uint8(abi.PortActive), uint8(abi.PhysLinkUp)
	if !port.Up() {
		state, physical = abi.PortDown, abi.PhysDisabled
	}
	q.answer(d, func(e *encoder) {
		e.Uint32(abi.NldevAttrPortIndex, uint32(port.Number))
		e.Uint8(abi.NldevAttrPortState, state)
		e.Uint8(abi.NldevAttrPortPhysState, physical)
		if p := d.Model.Profile(); p.InfiniBand {
			e.Uint64(abi.NldevAttrCapFlags, uint64(p.PortCaps))
			e.Uint64(abi.NldevAttrSubnetPrefix, linkLocalPrefix)
			e.Uint32(abi.NldevAttrLID, uint32(port.LID))
			e.Uint32(abi.NldevAttrSMLID, link.SubnetManagerLID)
			e.Uint8(abi.NldevAttrLMC, port.LMC)
		} else if name := d.Interface(port); name != "" {
			e.Uint32(abi.NldevAttrNdevIndex, q.system.InterfaceIndex(name))
			e.String(abi.NldevAttrNdevName, name)
		}
	})
}

// getNode names a file of /dev/infiniband. Its device number is 0, which libraries do not compare.
func (q *request) getNode() error {
	node := func(name string, version int) fields {
		return func(e *encoder) {
			e.Uint64(abi.NldevAttrChardev, 0)
			e.Uint64(abi.NldevAttrChardevABI, uint64(version))
			e.String(abi.NldevAttrChardevName, name)
		}
	}
	switch q.text(abi.NldevAttrChardevType) {
	case proto.NodeCM:
		q.queue(q.header.Type, 0, encode(node(proto.NodeCM, abi.CMVersion)))
	case "uverbs":
		d, err := q.device()
		if err != nil {
			return err
		}
		driver := func(e *encoder) { e.Uint32(abi.NldevAttrUverbsDriverID, uint32(d.Kind.Driver)) }
		q.queue(q.header.Type, 0, encode(node(d.Node, d.Model.Profile().ABIVersion), driver))
	default:
		return syscall.ENOENT
	}
	return nil
}

// sharedDevices is the namespace mode in which every network namespace sees all devices.
const sharedDevices = 1

func (q *request) getSettings() error {
	q.queue(q.header.Type, 0, encode(func(e *encoder) {
		e.Uint8(abi.NldevAttrNetnsMode, sharedDevices)
		e.Uint8(abi.NldevAttrPrivilegedQKeyMode, 0)
		// A parent's registered memory stays its own after a fork.
		e.Uint8(abi.NldevAttrCopyOnFork, 1)
	}))
	return nil
}

// setSettings accepts only what holds already.
func (q *request) setSettings() error {
	differs := func(attr uint16, value uint8) bool { return q.has(attr) && abi.Decode[uint8](q.attrs[attr]) != value }
	if differs(abi.NldevAttrNetnsMode, sharedDevices) || differs(abi.NldevAttrPrivilegedQKeyMode, 0) {
		return ib.Refuse(syscall.EOPNOTSUPP, "rxed's settings are fixed: netns shared, privileged-qkey off")
	}
	return nil
}

func (q *request) addLink() error {
	asked := device.SoftLink{
		Name: q.text(abi.NldevAttrDevName), Type: q.text(abi.NldevAttrLinkType),
		Interface: q.text(abi.NldevAttrNdevName),
	}
	q.system.AddLink(asked, q.later())
	return nil
}

func (q *request) deleteLink() error {
	d, err := q.device()
	if err == nil {
		q.system.DeleteLink(d.Device, q.later())
	}
	return err
}
