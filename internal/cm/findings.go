package cm

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
)

// connectError is a destination that an id has not reached. Correct programs retry until
// their server is up, so it is reported only if the process ends without a success.
type connectError struct {
	to      netip.AddrPort
	finding ib.Finding
	// rejecter is set if the peer's program chose to reject.
	rejecter peer
}

func (c *client) log(device string, reason ib.Reason) {
	c.m.Report(ib.Finding{Severity: ib.SeverityLog, Owner: c.owner, Device: device, Reason: reason})
}

func (c *client) noteConnectError(id *endpoint, reason ib.Reason, rejecter peer) {
	c.log(id.deviceName(), reason)
	finding := ib.Finding{Severity: ib.SeverityError, Owner: c.owner, Device: id.deviceName(), Reason: reason}
	finding.Sites.Call = id.lastCall
	f := connectError{id.remote.AddrPort(), finding, rejecter}
	c.connectErrors = slices.DeleteFunc(c.connectErrors, func(old connectError) bool { return old.to == f.to })
	if len(c.connectErrors) < maxConnectErrors {
		c.connectErrors = append(c.connectErrors, f)
	}
}

// noteSuccess forgives earlier attempts at a destination, and at its port by way of other addresses.
func (c *client) noteSuccess(to netip.AddrPort) {
	c.connectErrors = slices.DeleteFunc(c.connectErrors, func(f connectError) bool { return f.to.Port() == to.Port() })
}

// peer is a process of this daemon, or else an address.
type peer struct {
	owner *ib.Owner
	addr  netip.Addr
}

func peerOf(sender *ib.Owner, src netip.Addr) peer {
	if sender != nil {
		return peer{owner: sender}
	}
	return peer{addr: src}
}

func (c *client) noteAccepted(from peer) {
	if c.acceptedFrom == nil {
		c.acceptedFrom = map[peer]bool{}
	}
	if from != (peer{}) && from.owner != c.owner && len(c.acceptedFrom) < maxIDs {
		c.acceptedFrom[from] = true
	}
}

// noteRisk tells a strict run of something that works here and may not on Linux.
func (id *endpoint) noteRisk(reason ib.Reason) {
	if owner := id.owner(); owner.Strict() {
		reason.Sites.Call = cmp.Or(owner.Call, id.lastCall)
		id.manager().Report(ib.Finding{Severity: ib.SeverityNote, Owner: owner, Device: id.deviceName(), Reason: reason})
	}
}

// exit reports the destinations that the process never reached.
func (c *client) exit() {
	for _, f := range c.connectErrors {
		if crossed := c.acceptedFrom[f.rejecter]; !crossed || !c.m.Accommodations.ForgiveCrossedRejects {
			c.m.Report(f.finding)
		}
	}
	c.connectErrors = nil
}
