package sockaddr

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"
)

func TestAddressesHaveLinuxsLayout(t *testing.T) {
	// Every system that this builds for is little-endian.
	const gid = "fe80 0000 0000 0000 0000 0000 0000 0001"
	linkLocal := netip.MustParseAddr("fe80::1")
	for layout, addr := range map[string]Addr{
		"0200 1d2f c0000201 0000000000000000":   {Family: Inet, IP: netip.MustParseAddr("192.0.2.1"), Port: 7471},
		"0a00 1d2f 00012345" + gid + "03000000": {Family: Inet6, IP: linkLocal, Port: 7471, Flow: 0x12345, Scope: 3},
		"1b00 ffff 00000007" + gid + "00000000013f1d2f ffffffffffffffff 0000000000000000": {
			Family: IB, IP: linkLocal, Port: 7471, Flow: 7, Space: 0x13f, SpaceMask: 1<<48 - 1,
		},
	} {
		want, err := hex.DecodeString(strings.ReplaceAll(layout, " ", ""))
		if err != nil {
			t.Fatal(err)
		}
		encoded := addr.Encode()
		if got := encoded[:addr.Family.Size()]; !bytes.Equal(got, want) {
			t.Errorf("%+v is encoded as %x, want %x", addr, got, want)
		}
		if got := Decode(want); got != addr {
			t.Errorf("%x is decoded as %+v, want %+v", want, got, addr)
		}
		if got := Decode(want[:len(want)-1]); got != (Addr{Family: addr.Family}) {
			t.Errorf("a short address is decoded as %+v", got)
		}
	}
}

func TestUnknownFamilyHasNoAddress(t *testing.T) {
	const inet6OnMacOS = 30
	if got := Decode(append([]byte{inet6OnMacOS, 0}, make([]byte, 126)...)); got != (Addr{Family: inet6OnMacOS}) {
		t.Errorf("got %+v", got)
	}
}

func TestMappedAddressesAreIPv4(t *testing.T) {
	mapped := netip.MustParseAddrPort("[::ffff:192.0.2.1]:1")
	if got := From(mapped); got.Family != Inet || got.String() != "192.0.2.1:1" {
		t.Errorf("From gave %+v", got)
	}
	encoded := Addr{Family: Inet6, IP: mapped.Addr()}.Encode()
	if got := Decode(encoded[:]); got.Family != Inet6 || !got.IP.Is4() {
		t.Errorf("Decode gave %+v", got)
	}
}

func TestMaskedOutPortIsZero(t *testing.T) {
	encoded := Addr{Family: IB, IP: netip.IPv6Loopback(), Port: 7471}.Encode()
	encoded[38], encoded[39] = 0, 0
	if got := Decode(encoded[:]); got.Port != 0 {
		t.Errorf("the port is %d", got.Port)
	}
}
