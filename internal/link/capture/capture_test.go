package capture

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket/pcapgo"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// transport has one QP, number 7, on the first port.
type transport struct {
	owner *ib.Owner
	port  *link.Port
}

func (transport) Receive(*link.Port, *link.Path, []roce.Packet) {}

func (t transport) Locate(qpn roce.QPN) (*ib.Owner, *link.Port) {
	if qpn != 7 {
		return nil, nil
	}
	return t.owner, t.port
}

func newFabric(owner *ib.Owner) *link.Fabric {
	gids := []link.GID{{Addr: loopback}}
	ports := []*link.Port{link.NewPort("a0", gids, ib.MTU4096), link.NewPort("b0", gids, ib.MTU4096)}
	fabric := link.NewFabric(nil, transport{owner, ports[0]}, nil)
	fabric.Ports = ports
	return fabric
}

// sends returns packets that carry size bytes between them.
func sends(size, mtu int) (packets []roce.Packet) {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i % 251)
	}
	for payload := range slices.Chunk(data, mtu) {
		packets = append(packets, roce.Packet{Opcode: roce.RC.Opcode(roce.SendOnly), Payload: payload})
	}
	return packets
}

// read decodes a capture, which checks each ICRC.
func read(t *testing.T, r io.Reader) (frames []roce.Frame, devices []string, dropped uint64) {
	t.Helper()
	file, err := pcapgo.NewNgReader(r, pcapgo.NgReaderOptions{
		StatisticsCallback: func(_ int, s pcapgo.NgInterfaceStatistics) { dropped += s.PacketsDropped },
	})
	for err == nil {
		data, info, readErr := file.ReadPacketData()
		if errors.Is(readErr, io.EOF) {
			return frames, devices, dropped
		}
		var frame roce.Frame
		described, _ := file.Interface(info.InterfaceIndex)
		err = errors.Join(readErr, frame.Decode(data))
		frames, devices = append(frames, frame), append(devices, described.Name)
	}
	t.Fatal(err)
	return nil, nil, 0
}

func finish(t *testing.T, c *Capture) io.Reader {
	t.Helper()
	c.Stop()
	var file bytes.Buffer
	if err := c.Write(&file); err != nil {
		t.Fatal(err)
	}
	return &file
}

func TestEveryKindOfPathMakesAFrame(t *testing.T) {
	f, packets, six := newFabric(nil), sends(301, 256), netip.IPv6Loopback()
	c := Start(f, new(clock.Clock), nil)
	f.Send(f.Ports[1], &link.Path{Src: six, Dst: six, FlowLabel: 5}, packets)
	f.Send(f.Ports[0], &link.Path{SLID: 1, DLID: 2}, packets)
	f.Arrive(f.Ports[0], &link.Path{Src: loopback, Dst: loopback, ID: 40, HopLimit: 1}, packets)
	frames, devices, _ := read(t, finish(t, c))
	if len(frames) != 6 || len(f.Taps) != 0 {
		t.Fatalf("%d frames, %d taps left", len(frames), len(f.Taps))
	}
	for i, want := range []roce.Envelope{
		{Src: six, Dst: six, FlowLabel: 5, HopLimit: 64},
		{Src: netip.MustParseAddr("fe80::1"), Dst: netip.MustParseAddr("fe80::2"), HopLimit: 64},
		{Src: loopback, Dst: loopback, ID: 41, HopLimit: 1},
	} {
		if got := frames[2*i+1]; got.Envelope != want || !bytes.Equal(got.Packet.Payload, packets[1].Payload) {
			t.Errorf("got %+v, want the second packet in %+v", got, want)
		}
	}
	if devices[0] != "b0" || devices[2] != "a0" {
		t.Errorf("the interfaces are %v", devices)
	}
}

func TestARunSeesOnlyItsPackets(t *testing.T) {
	ours, theirs := &ib.Owner{Run: &ib.Run{}}, &ib.Owner{Run: &ib.Run{}}
	for _, c := range []struct {
		name   string
		sender *ib.Owner
		dst    string
		dest   roce.QPN
		want   int
	}{
		{"from us", ours, "127.0.0.1", 8, 1},
		{"to us", theirs, "127.0.0.1", 7, 1},
		{"between others", theirs, "127.0.0.1", 8, 0},
		{"to our number on another host", theirs, "127.0.0.9", 7, 0},
		{"a connection message from a network", nil, "127.0.0.1", roce.ManagementQPN, 1},
	} {
		f := newFabric(ours)
		capture := Start(f, new(clock.Clock), ours.Run)
		f.Send(f.Ports[1], &link.Path{Src: loopback, Dst: netip.MustParseAddr(c.dst), Sender: c.sender},
			[]roce.Packet{{DestQP: c.dest}})
		if frames, _, _ := read(t, finish(t, capture)); len(frames) != c.want {
			t.Errorf("%s: %d frames, want %d", c.name, len(frames), c.want)
		}
	}
}

func TestAStalledReaderLosesPacketsAndIsTold(t *testing.T) {
	f, burst := newFabric(nil), sends(1<<20, 4096)
	c := Start(f, new(clock.Clock), nil)
	r, w := io.Pipe()
	go func() { w.CloseWithError(c.Write(w)) }()
	const bursts = maxBacklog>>20 + 2
	for range bursts {
		f.Send(f.Ports[0], &link.Path{Src: loopback, Dst: loopback}, burst)
	}
	totals := c.Stop()
	frames, _, dropped := read(t, r)
	if dropped == 0 || totals != (Totals{uint64(len(frames)), dropped}) ||
		len(frames)+int(dropped) != bursts*len(burst) {
		t.Errorf("totals are %+v; the file has %d frames and tells of %d drops", totals, len(frames), dropped)
	}
}

func TestTheClockDecidesEveryTime(t *testing.T) {
	record := func() []byte {
		f, now := newFabric(nil), new(clock.Clock)
		c := Start(f, now, nil)
		now.Advance(clock.Time(time.Hour))
		f.Send(f.Ports[0], &link.Path{Src: loopback, Dst: loopback}, sends(8, 256))
		file, _ := io.ReadAll(finish(t, c))
		return file
	}
	file := record()
	if !bytes.Equal(file, record()) {
		t.Error("the same history gave two different files")
	}
	reader, err := pcapgo.NewNgReader(bytes.NewReader(file), pcapgo.NgReaderOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if _, info, err := reader.ReadPacketData(); err != nil || !info.Timestamp.Equal(time.Unix(3600, 0)) {
		t.Errorf("the packet has the time %v (%v)", info.Timestamp, err)
	}
}

func TestAPortThatComesLaterGetsAnInterface(t *testing.T) {
	f := newFabric(nil)
	f.Ports = nil
	c := Start(f, new(clock.Clock), nil)
	r, w := io.Pipe()
	go func() { w.CloseWithError(c.Write(w)) }()
	// The header is on its way before the port comes.
	first := make([]byte, 1)
	if _, err := r.Read(first); err != nil {
		t.Fatal(err)
	}
	late := link.NewPort("late0", nil, ib.MTU4096)
	late.Number = 2
	f.Send(late, &link.Path{Src: loopback, Dst: loopback, VLAN: 9, SL: 2}, sends(1, 256))
	c.Stop()
	frames, devices, _ := read(t, io.MultiReader(bytes.NewReader(first), r))
	if !slices.Equal(devices, []string{"late0/2"}) || frames[0].Tag != 2<<13|9 {
		t.Errorf("got %+v on %q", frames, devices)
	}
}

func TestRoCEv1KeepsItsOwnHeaders(t *testing.T) {
	frame := roce.Frame{Packet: sends(1, 256)[0]}
	if got := appendFrame(nil, &frame, &link.Path{GIDType: link.RoCEv1}); !bytes.Equal(got[12:14], []byte{0x89, 0x15}) {
		t.Errorf("got %x", got)
	}
}
