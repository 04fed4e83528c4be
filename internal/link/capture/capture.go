// Package capture writes the fabric's packets as pcapng: whole Ethernet frames
// with a valid ICRC, whichever link they took, and one interface for each port.
package capture

import (
	"bufio"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// maxBacklog bounds the frames that wait for the writer. It may be writing as much again.
const maxBacklog = 32 << 20

// Totals count a capture's packets.
type Totals struct {
	Captured uint64
	// Dropped counts those that came while the backlog was full.
	Dropped uint64
}

// Capture is a tap on a fabric. Start and Stop run on the event loop, and Write off it.
type Capture struct {
	fabric *link.Fabric
	clock  *clock.Clock
	run    *ib.Run
	wake   chan struct{}
	// recipients is scratch space.
	recipients []link.Recipient

	mu      sync.Mutex
	backlog batch
	// ports has an entry for each interface, and totals too. Both only grow.
	ports   []*link.Port
	totals  []Totals
	stopped bool
	// end is the time of the first Stop.
	end time.Time
}

// batch is frames, back to back, and what pcapng says about each.
type batch struct {
	frames  []byte
	records []record
}

type record struct {
	unixNano     int64
	port, length int32
}

// Start captures the packets with an end in the run, or all if that is nil.
func Start(f *link.Fabric, now *clock.Clock, run *ib.Run) *Capture {
	c := &Capture{fabric: f, clock: now, run: run, ports: slices.Clone(f.Ports), wake: make(chan struct{}, 1)}
	if len(c.ports) == 0 {
		c.ports = []*link.Port{{Name: "none"}} // pcapgo starts a file with an interface
	}
	c.totals = make([]Totals, len(c.ports))
	f.Taps = append(f.Taps, c)
	return c
}

// Stop ends the capture. Write returns once it has written the backlog.
func (c *Capture) Stop() (sum Totals) {
	c.fabric.Taps = slices.DeleteFunc(c.fabric.Taps, func(t link.Tap) bool { return t == c })
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopped {
		c.stopped, c.end = true, c.now()
	}
	c.signal()
	for _, t := range c.totals {
		sum.Captured, sum.Dropped = sum.Captured+t.Captured, sum.Dropped+t.Dropped
	}
	return sum
}

// now returns the time of day. A clock that has no start began with the Unix epoch.
func (c *Capture) now() time.Time {
	start := c.clock.Start
	if start.IsZero() {
		start = time.Unix(0, 0)
	}
	return start.Add(time.Duration(c.clock.Stamp()))
}

func (c *Capture) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Observe adds a burst to the backlog. It never waits for the writer.
func (c *Capture) Observe(hop link.Hop, packets []roce.Packet) {
	frame, now := frameOf(hop), c.now().UnixNano()
	c.mu.Lock()
	defer c.mu.Unlock()
	port := slices.Index(c.ports, hop.Port)
	if port < 0 {
		port, c.ports, c.totals = len(c.ports), append(c.ports, hop.Port), append(c.totals, Totals{})
	}
	b := &c.backlog
	for i := range packets {
		switch {
		case !c.covers(hop, &packets[i]):
		case len(b.frames) >= maxBacklog:
			c.totals[port].Dropped++
		default:
			start := len(b.frames)
			frame.Packet = packets[i]
			b.frames = appendFrame(b.frames, &frame, hop.Path)
			b.records = append(b.records, record{now, int32(port), int32(len(b.frames) - start)})
			c.totals[port].Captured++
		}
		if hop.Inbound {
			frame.Envelope.ID++
		}
	}
	if len(b.records) > 0 {
		c.signal()
	}
}

func appendFrame(b []byte, frame *roce.Frame, path *link.Path) []byte {
	switch {
	case path.Raw:
		return append(b, frame.Packet.Payload...)
	case path.GIDType == link.RoCEv1:
		return frame.AppendV1(b)
	}
	return frame.Append(b)
}

// covers reports whether a packet has an end in the run. The receiver of a
// multicast or a connection message is not in its headers, so where it is
// unknown those count unless another run is known to have sent them.
func (c *Capture) covers(hop link.Hop, p *roce.Packet) bool {
	sender, dest := hop.Path.Sender, p.DestQP
	if c.run == nil || sender != nil && sender.Run == c.run {
		return true
	}
	if hop.Path.Raw {
		c.recipients = c.fabric.AppendRecipients(c.recipients[:0], hop.Port, hop.Path, p.Payload)
		return slices.ContainsFunc(c.recipients, func(to link.Recipient) bool {
			owner, _ := c.fabric.Locate(to.QPN)
			return owner.Run == c.run
		})
	}
	if dest == roce.ManagementQPN || dest == roce.MulticastQPN {
		if to := hop.Path.Addressee; to != nil {
			return to.Run == c.run
		}
		return sender == nil
	}
	owner, port := c.fabric.Locate(dest)
	return owner != nil && owner.Run == c.run && port.Accepts(hop.Port, hop.Path)
}

// frameOf makes up the headers that a burst's link does not have, or does not show.
func frameOf(hop link.Hop) roce.Frame {
	path := hop.Path
	e := path.Outbound()
	if hop.Inbound {
		e.ID, e.HopLimit = path.ID, path.HopLimit
	}
	if !e.Src.IsValid() || !e.Dst.IsValid() || e.Src.Is4() != e.Dst.Is4() {
		e.Src, e.Dst = addressOfLID(path.SLID), addressOfLID(path.DLID)
	}
	return roce.Frame{SrcMAC: link.MACOf(e.Src), DstMAC: link.MACOf(e.Dst), Tag: path.Tag(), Envelope: e}
}

func addressOfLID(lid uint16) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 14: byte(lid >> 8), byte(lid)})
}

// Write writes the capture until it has been stopped, and ends with each interface's totals.
func (c *Capture) Write(w io.Writer) error {
	c.mu.Lock()
	described := c.ports
	c.mu.Unlock()
	options := pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "rxed"}}
	// pcapgo adopts this buffer in place of its small one.
	file, err := pcapgo.NewNgWriterInterface(bufio.NewWriterSize(w, 64<<10), interfaceOf(described[0]), options)
	if err == nil {
		err = addInterfaces(file, described[1:])
	}
	var b batch
	for stopped := false; err == nil && !stopped; {
		err = file.Flush()
		if err != nil {
			break
		}
		<-c.wake
		c.mu.Lock()
		added := c.ports[len(described):]
		b, c.backlog, described, stopped = c.backlog, batch{b.frames[:0], b.records[:0]}, c.ports, c.stopped
		c.mu.Unlock()
		err = addInterfaces(file, added)
		if err == nil {
			err = b.write(file)
		}
	}
	for port := 0; err == nil && port < len(c.ports); port++ {
		t := c.totals[port]
		err = file.WriteInterfaceStats(port, pcapgo.NgInterfaceStatistics{
			LastUpdate: c.end, PacketsReceived: t.Captured + t.Dropped, PacketsDropped: t.Dropped,
		})
	}
	if err != nil {
		return err
	}
	return file.Flush()
}

func interfaceOf(port *link.Port) pcapgo.NgInterface {
	const nanoseconds = 9
	name := port.Device().String()
	if port.Number > 1 {
		name += "/" + strconv.Itoa(int(port.Number))
	}
	return pcapgo.NgInterface{Name: name, LinkType: layers.LinkTypeEthernet, TimestampResolution: nanoseconds}
}

func addInterfaces(file *pcapgo.NgWriter, ports []*link.Port) error {
	for _, port := range ports {
		if _, err := file.AddInterface(interfaceOf(port)); err != nil {
			return err
		}
	}
	return nil
}

func (b batch) write(file *pcapgo.NgWriter) error {
	frames := b.frames
	for _, r := range b.records {
		n := int(r.length)
		info := gopacket.CaptureInfo{
			Timestamp: time.Unix(0, r.unixNano), CaptureLength: n, Length: n, InterfaceIndex: int(r.port),
		}
		if err := file.WritePacket(info, frames[:n]); err != nil {
			return err
		}
		frames = frames[n:]
	}
	return nil
}
