package roce_test

import (
	"bytes"
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/rxed-project/rxed/wire/roce"
)

// kernelCM returns the payloads that the matching captures carry to queue pair 1.
func kernelCM(tb testing.TB, pattern string) (payloads [][]byte) {
	tb.Helper()
	for _, frame := range kernelFrames(tb, pattern) {
		if p := mustDecodeFrame(tb, frame).Packet; p.DestQP == roce.ManagementQPN && p.QKey == roce.ManagementQKey {
			payloads = append(payloads, p.Payload)
		}
	}
	return payloads
}

func mustDecodeCM(tb testing.TB, b []byte) (m roce.CMMessage) {
	tb.Helper()
	if err := m.Decode(b); err != nil {
		tb.Fatalf("%v: %x", err, b)
	}
	return m
}

func TestKernelCMRoundTrips(t *testing.T) {
	seen := map[string]int{}
	for _, b := range kernelCM(t, "*cm-*") {
		m := mustDecodeCM(t, b)
		seen[m.Body.Name()]++
		if got := m.Append(nil); !bytes.Equal(got, b) {
			t.Errorf("%s\n got %x\nwant %x", m.Body.Name(), got, b)
		}
	}
	want := map[string]int{"REQ": 5, "REP": 3, "RTU": 3, "REJ": 2, "DREQ": 4, "DREP": 4, "SIDR_REQ": 2, "SIDR_REP": 2}
	if !maps.Equal(seen, want) {
		t.Errorf("the captures hold %v, want %v", seen, want)
	}
}

func TestKernelCMFields(t *testing.T) {
	client, server := netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.1")
	ids := roce.CommIDs{Local: 0x64314d92, Remote: 0x6b41e24e}
	request := &roce.CMRequest{
		Local: ids.Remote, Service: 0x0106<<16 | 7174, GUID: [8]byte{0x50, 0x54, 0, 0xff, 0xfe, 0xf4, 0x6d, 0xd1},
		QPN: 0x26, ResponderResources: 1, InitiatorDepth: 1, RemoteTimeout: 20, LocalTimeout: 20, MaxRetries: 15,
		StartingPSN: 0x8b5e98, RetryCount: 7, RNRRetry: 7, PKey: roce.DefaultPKey, MTU: 3,
		Primary: roce.CMPath{
			LocalLID: 0xffff, RemoteLID: 0xffff, LocalGID: client.As16(), RemoteGID: server.As16(),
			FlowLabel: 0x3966c, HopLimit: 64, AckTimeout: 17,
		},
	}
	addresses := roce.CMAddresses{Src: netip.AddrPortFrom(client, 0xa0da), Dst: server}
	addresses.Append(request.PrivateData[:0])
	refusal := &roce.CMReject{CommIDs: roce.CommIDs{Local: 0x0d314d92, Remote: 0x6d41e24e}, Reason: roce.RejectConsumer}
	copy(refusal.PrivateData[:], "no thanks")

	for _, c := range []struct {
		capture string
		index   int
		want    roce.CMBody
	}{
		{"cm-rping", 0, request},
		{"cm-rping", 1, &roce.CMReply{
			CommIDs: ids, QPN: 0x26, StartingPSN: 0x496fb3, ResponderResources: 1, InitiatorDepth: 1, AckDelay: 15,
			RNRRetry: 7,
			GUID:     [8]byte{0x50, 0x54, 0, 0xff, 0xfe, 0xb8, 0xf3, 0x28},
		}},
		{"cm-rping", 3, &roce.CMDisconnect{
			CommIDs: roce.CommIDs{Local: ids.Remote, Remote: ids.Local}, RemoteQPN: 0x26,
		}},
		{"cm-reject-consumer", 1, refusal},
		{"cm-sidr-udaddy", 1, &roce.CMLookupReply{
			Request: 0x6841e24e, QPN: 0x28, Service: 0x0111<<16 | 7174, QKey: 0x01234567,
		}},
		{
			"cm-sidr-no-listener", 1,
			&roce.CMLookupReply{Request: 0x6e41e24e, Status: roce.LookupNoListener, Service: 0x0111<<16 | 7174},
		},
	} {
		if got := mustDecodeCM(t, kernelCM(t, c.capture)[c.index]).Body; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s, message %d\n got %+v\nwant %+v", c.capture, c.index, got, c.want)
		}
	}
	if got := request.RemoteTimeout.Duration().Round(time.Millisecond); got != 4295*time.Millisecond {
		t.Errorf("time-out 20 is %v", got)
	}
}

func TestKernelCMAddresses(t *testing.T) {
	for capture, is4 := range map[string]bool{"cm-rping": true, "ipv6-cm-rping": false} {
		request := mustDecodeCM(t, kernelCM(t, capture)[0]).Body.(*roce.CMRequest)
		var a roce.CMAddresses
		if !a.Decode(request.PrivateData[:]) || a.Dst.Is4() != is4 ||
			a.Src.Addr().As16() != request.Primary.LocalGID || a.Dst.As16() != request.Primary.RemoteGID {
			t.Errorf("%s: addresses %v for path %+v", capture, a, request.Primary)
		}
		if got := a.Append(nil); !bytes.Equal(got, request.PrivateData[:roce.CMAddressesLen]) {
			t.Errorf("%s: encoded as %x", capture, got)
		}
	}
}

// The captures lack these fields. Offsets count from the end of the 24-byte header, as in the specification's tables.
func TestCMLayouts(t *testing.T) {
	for _, c := range []struct {
		body roce.CMBody
		want map[int]byte
	}{
		{
			&roce.CMReceipt{Subject: roce.AboutReply, ServiceTimeout: 24, PrivateData: [222]byte{0: 1, 221: 2}},
			map[int]byte{8: 0x40, 9: 0xc0, 10: 1, 231: 2},
		},
		{
			&roce.CMRequest{VendorID: 0x010203, Transport: roce.CMTransportXRC, SRQ: true},
			map[int]byte{5: 1, 6: 2, 7: 3, 43: 0x06, 51: 0x09},
		},
		{&roce.CMRequest{
			Transport: roce.CMTransportUC, FlowControl: true, Alternate: roce.CMPath{SL: 3, SubnetLocal: true},
		}, map[int]byte{43: 0x03, 138: 0x38}},
		{
			&roce.CMReply{VendorID: 0x010203, XRCQPN: 9, Failover: 1, SRQ: true},
			map[int]byte{15: 1, 18: 9, 19: 2, 23: 3, 26: 0x02, 27: 0x10},
		},
		{
			&roce.CMReject{Subject: roce.AboutOther, InfoLen: 8, Info: [72]byte{7}},
			map[int]byte{8: 0x80, 9: 0x10, 12: 7},
		},
		{&roce.CMLookupReply{VendorID: 0x010203, PrivateData: [136]byte{4}}, map[int]byte{6: 1, 7: 2, 11: 3, 96: 4}},
	} {
		m := roce.CMMessage{Body: c.body}
		for offset, got := range m.Append(nil)[24:] {
			if got != c.want[offset] {
				t.Errorf("%s: byte %d is %#x, want %#x", c.body.Name(), offset, got, c.want[offset])
			}
		}
	}
}

func TestBadCMMessages(t *testing.T) {
	good := kernelCM(t, "cm-rping")[0]
	var m roce.CMMessage
	if err := m.Decode(good[:roce.CMLen-4]); !errors.Is(err, roce.ErrLength) {
		t.Errorf("short message: %v", err)
	}
	for offset, field := range map[int]string{
		0: "base version", 1: "class", 2: "class version", 3: "method", 17: "attribute",
	} {
		bad := bytes.Clone(good)
		bad[offset] ^= 0x40
		if err := m.Decode(bad); !errors.Is(err, roce.ErrNotCM) || m.Body != nil {
			t.Errorf("wrong %s: %v, %+v", field, err, m)
		}
	}
}

func FuzzCMMessage(f *testing.F) {
	for _, b := range kernelCM(f, "*cm-*") {
		f.Add(b)
	}
	f.Add((&roce.CMMessage{Body: &roce.CMReceipt{}}).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var addresses, again roce.CMAddresses
		if addresses.Decode(b) && (!again.Decode(addresses.Append(nil)) || again != addresses) {
			t.Errorf("%v came back as %v", addresses, again)
		}
		var m roce.CMMessage
		if m.Decode(b) != nil {
			return
		}
		encoded := m.Append(nil)
		for i := range encoded {
			if encoded[i]&^b[i] != 0 {
				t.Fatalf("byte %d was %#x and became %#x", i, b[i], encoded[i])
			}
		}
		if got := mustDecodeCM(t, encoded); !reflect.DeepEqual(got, m) {
			t.Errorf("%+v came back as %+v", m.Body, got.Body)
		}
	})
}
