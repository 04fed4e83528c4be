// Package fault is the language of fault rules, and the [Injector] that carries them out.
package fault

import (
	"math"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

// Action is what a rule does.
type Action uint8

// The actions.
const (
	Drop Action = iota
	Duplicate
	Reorder
	Corrupt
	Delay
	Rate
	ECN
	Partition
	Fail
	Complete
	QPError
	PortDown
	Fatal
	LoseDoorbells
	TimeScale
	Unlucky
	MoveGID
	Isolate
	Crash

	NumActions
)

func (a Action) String() string { return syntaxes[a].name }

// DeviceWide reports whether the action cannot be confined to one run.
func (a Action) DeviceWide() bool {
	return a == PortDown || a == Fatal || a == LoseDoorbells || a == MoveGID
}

// losesPacket reports whether a single event costs the packet that sets it off.
func (a Action) losesPacket() bool { return a != LoseDoorbells && a != MoveGID }

// once reports whether the action happens a single time, rather than to each match.
func (a Action) once() bool { return a == QPError || a.DeviceWide() }

// span is an inclusive range of numbers.
type span struct{ first, last uint64 }

var everything = span{0, math.MaxUint64}

func (s span) holds(n uint64) bool { return s.first <= n && n <= s.last }

// Rule is a parsed rule.
type Rule struct {
	// Text is what the user wrote.
	Text   string
	Action Action

	// What the rule matches.
	device string
	port   uint8
	qp     roce.QPN
	opcode *opcodeClass
	psn    span
	verb   string
	ends   [2]netip.Addr
	// host is at either end. from is a packet's sender's, and to its receiver's.
	host, from, to string
	// sides are the hosts that a partition parts. The first is also that of isolate and crash.
	sides [2][]string

	// Which of the matches it fires on.
	nth           span
	chance        float64
	after, during time.Duration

	// The action's operands.
	delay, jitter time.Duration
	bitsPerSecond float64
	errno         syscall.Errno
	status        ib.Status
	scale         float64
	move          link.GIDMove
}

// Random reports whether the seed has any bearing on the rule.
func (r *Rule) Random() bool {
	return r.chance < 1 || r.jitter > 0 || r.Action == Corrupt || r.Action == Unlucky
}

func (r *Rule) onPort(port *link.Port) bool {
	if port == nil {
		return r.device == "" && r.port == 0 && r.host == ""
	}
	return (r.device == "" || port.Name == r.device) && (r.port == 0 || port.Number == r.port) && isOn(port, r.host)
}

// watchesPackets reports whether the rule needs to see packets.
func (r *Rule) watchesPackets() bool {
	if r.Action.once() {
		chosen := r.opcode != nil || r.psn != everything || r.nth != everything || r.chance < 1 ||
			r.from != "" || r.to != ""
		return chosen || r.Action == QPError && r.qp == 0
	}
	return r.CutsHosts() || r.Action <= Partition
}

// opcodeClass is a value of opcode=.
type opcodeClass struct {
	name   string
	packet func(*roce.Packet) bool
	// requests are the work requests that the name also stands for.
	requests []ib.Opcode
}

var opcodeClasses = func() []opcodeClass {
	notifies := func(p *roce.Packet) bool { return p.Opcode == roce.CNP }
	between := func(first, last roce.Operation) func(*roce.Packet) bool {
		return func(p *roce.Packet) bool {
			return first <= p.Opcode.Operation() && p.Opcode.Operation() <= last && !notifies(p)
		}
	}
	acknowledges := between(roce.Acknowledge, roce.AtomicAcknowledge)
	manages := func(p *roce.Packet) bool { return p.DestQP == roce.ManagementQPN }
	sends := func(p *roce.Packet) bool { return p.Opcode.IsSend() && !manages(p) }
	classes := []opcodeClass{
		{"send", sends, []ib.Opcode{ib.Send, ib.SendImmediate, ib.SendInvalidate}},
		{"write", func(p *roce.Packet) bool { return p.Opcode.IsWrite() }, []ib.Opcode{ib.Write, ib.WriteImmediate}},
		{"read", between(roce.ReadRequest, roce.ReadRequest), []ib.Opcode{ib.Read}},
		{"atomic", between(roce.CompareSwap, roce.FetchAdd), []ib.Opcode{ib.CompareSwap, ib.FetchAdd}},
		{"read_response", between(roce.ReadResponseFirst, roce.ReadResponseOnly), nil},
		{"ack", func(p *roce.Packet) bool { return acknowledges(p) && p.Syndrome.IsAck() }, nil},
		{"nak", func(p *roce.Packet) bool { return acknowledges(p) && !p.Syndrome.IsAck() }, nil},
		{"request", func(p *roce.Packet) bool { return !p.Opcode.IsResponse() && !manages(p) && !notifies(p) }, nil},
		{"response", func(p *roce.Packet) bool { return p.Opcode.IsResponse() }, nil},
		{"cm", manages, nil},
		{"cnp", notifies, nil},
	}
	for op := roce.SendFirst; op <= roce.AtomicWrite; op++ {
		if roce.RC.Opcode(op).Valid() && op != roce.Acknowledge {
			classes = append(classes, opcodeClass{strings.ToLower(op.String()), between(op, op), nil})
		} else if dc := roce.DC.Opcode(op); dc.Valid() && op != roce.Acknowledge {
			classes = append(classes, opcodeClass{strings.ToLower(dc.String()), between(op, op), nil})
		}
	}
	return classes
}()
