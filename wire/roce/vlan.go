package roce

import "strconv"

const (
	etherTypeVLAN = 0x8100
	tagLen        = 4
	vlanMask      = 1<<12 - 1
	priorityShift = 13
)

// VLAN is the 12-bit id of an IEEE 802.1Q virtual LAN, or 0 for none.
type VLAN uint16

func (v VLAN) String() string {
	if v == 0 {
		return "no VLAN"
	}
	return "VLAN " + strconv.Itoa(int(v))
}

// Tag is the control information of an IEEE 802.1Q header, or 0 for a frame that has none.
type Tag uint16

// Tag returns the tag of frames on the VLAN. RoCE takes their priority from the three low bits of the service level.
func (v VLAN) Tag(priority uint8) Tag {
	if v == 0 {
		return 0
	}
	return Tag(priority)<<priorityShift | Tag(v&vlanMask)
}

// VLAN returns the tag's VLAN.
func (t Tag) VLAN() VLAN { return VLAN(t & vlanMask) }

// Priority returns the tag's priority code point.
func (t Tag) Priority() uint8 { return uint8(t >> priorityShift) }
