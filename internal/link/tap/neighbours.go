package tap

import (
	"net/netip"
	"slices"
	"time"

	"github.com/rxed-project/rxed/internal/clock"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	maxNeighbours = 1024
	// maxHeld bounds the bytes of all frames that wait for an answer.
	maxHeld = 1 << 20
	// trustFor is how long an answer is used before it is asked for again.
	trustFor    = 30 * time.Second
	askInterval = 250 * time.Millisecond
	maxAsks     = 12
)

type neighbour struct {
	mac   roce.MAC
	known bool
	heard clock.Time
	// asks counts unanswered questions. A known address stays in use meanwhile.
	asks int
	held [][]byte
}

// neighbours is the table that ARP and neighbour discovery fill.
type neighbours struct {
	station   *station
	clock     *clock.Clock
	timer     *clock.Timer
	table     map[netip.Addr]*neighbour
	heldBytes int
}

func (t *neighbours) init(s *station, c *clock.Clock) {
	*t = neighbours{station: s, clock: c, timer: c.NewTimer(t.askAgain), table: map[netip.Addr]*neighbour{}}
}

// use returns addr's entry, and asks for it if it is new or old.
func (t *neighbours) use(addr netip.Addr) *neighbour {
	n := t.entry(addr)
	if n.asks == 0 && (!n.known || t.clock.Now().Sub(n.heard) > trustFor) {
		t.ask(addr, n)
	}
	return n
}

func (t *neighbours) entry(addr netip.Addr) *neighbour {
	n := t.table[addr]
	if n == nil {
		for victim := range t.table {
			if len(t.table) < maxNeighbours {
				break
			}
			t.forget(victim)
		}
		n = &neighbour{}
		t.table[addr] = n
	}
	return n
}

func (t *neighbours) ask(addr netip.Addr, n *neighbour) {
	n.asks++
	t.station.solicit(addr)
	if !t.timer.Pending() {
		t.timer.Set(askInterval)
	}
}

func (t *neighbours) askAgain() {
	for addr, n := range t.table {
		if n.asks == maxAsks {
			t.station.fabric.Log.Warn("no station answers for an address",
				"device", t.station.port.Name, "address", addr,
				"remedy", "check the bridge, and gateway= if the address is on another network")
			t.forget(addr)
		} else if n.asks > 0 {
			t.ask(addr, n)
		}
	}
}

func (t *neighbours) forget(addr netip.Addr) {
	t.station.port.Counters.Drops[link.DropNoRoute] += uint64(len(t.release(t.table[addr])))
	delete(t.table, addr)
}

func (t *neighbours) hold(n *neighbour, frame []byte) {
	if t.heldBytes+len(frame) > maxHeld {
		t.station.port.Counters.Drops[link.DropNoRoute]++
		return
	}
	t.heldBytes += len(frame)
	n.held = append(n.held, slices.Clone(frame))
}

func (t *neighbours) release(n *neighbour) (frames [][]byte) {
	frames, n.held = n.held, nil
	for _, frame := range frames {
		t.heldBytes -= len(frame)
	}
	return frames
}

// learn records a neighbour's address. Talk that was not meant for us only updates what we have.
func (t *neighbours) learn(addr netip.Addr, mac roce.MAC, forUs bool) {
	if !isUnicast(mac) || addr.IsUnspecified() || !forUs && t.table[addr] == nil {
		return
	}
	n := t.entry(addr)
	n.mac, n.known, n.heard, n.asks = mac, true, t.clock.Now(), 0
	for _, frame := range t.release(n) {
		copy(frame, mac[:])
		t.station.sendCounted(frame)
	}
}
