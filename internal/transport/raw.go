package transport

import (
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/internal/link/ethernet"
	"github.com/rxed-project/rxed/wire/roce"
)

// This file has what is peculiar to raw packet QPs, and the checksum offload that UD shares with them.

func badFrameLength(length uint64) ib.Reason {
	return because(ib.IDTooLong, "the frame has %d bytes, and a raw packet QP sends from %d to %d",
		length, ethernet.HeaderLen, ethernet.MaxFrame).
		Hint("Post one whole Ethernet frame in each request, with its header and without its check sequence.")
}

func (r *requester) addFrame(b *burst, w *WQE) {
	frame := r.payload(b, w, 0, int(w.length))
	if w.Failed() {
		return
	}
	if w.Checksum || len(frame) < ethernet.MinFrame {
		b.edits = append(b.edits, edit{len(b.packets), w.Checksum})
	}
	b.packets, b.bytes = append(b.packets, link.FramePacket(frame, r.sends.psn(r.sends.next))), b.bytes+len(frame)
	r.sends.next++
}

// edit names a packet of a burst that does not leave as its program wrote it.
type edit struct {
	packet   int
	checksum bool
}

// applyEdits pads frames and fills in checksums. It works on copies, since a payload may be the client's own bytes.
func (b *burst) applyEdits(t ib.QPType) {
	for _, e := range b.edits {
		if e.packet >= len(b.packets) {
			return // loading has cut the burst short
		}
		p, start := &b.packets[e.packet], len(b.edited)
		b.edited = append(b.edited, p.Payload...)
		if t == ib.RawPacket {
			var padding [ethernet.MinFrame]byte
			b.edited = append(b.edited, padding[min(len(p.Payload), len(padding)):]...)
		}
		p.Payload = b.edited[start:]
		if e.checksum {
			ipPacketOf(t, p.Payload).FillChecksums()
		}
	}
}

func ipPacketOf(t ib.QPType, payload []byte) ethernet.IP {
	if t == ib.RawPacket {
		return ethernet.InFrame(payload)
	}
	return ethernet.InDatagram(payload)
}

// receiveFrames splits a burst into runs that have the same recipients.
func (e *Engine) receiveFrames(via *link.Port, path *link.Path, frames []roce.Packet) {
	current, next, first := e.recipients[0][:0], e.recipients[1], 0
	for i := range frames {
		next = e.config.Fabric.AppendRecipients(next[:0], via, path, frames[i].Payload)
		if !slices.Equal(next, current) {
			e.deliverFrames(via, path, frames[first:i], current)
			current, next, first = next, current, i
		}
	}
	e.deliverFrames(via, path, frames[first:], current)
	e.recipients = [2][]link.Recipient{current, next}
}

func (e *Engine) deliverFrames(via *link.Port, path *link.Path, run []roce.Packet, recipients []link.Recipient) {
	if _, wired := via.Link.(link.FrameLink); len(recipients) == 0 && !wired {
		via.Counters.Drops[link.DropUnknownQP] += uint64(len(run))
	}
	for i, to := range recipients {
		qp, counters := e.qps[to.QPN], &to.Port.Counters
		if !to.Port.Up() {
			counters.Drops[link.DropPortDown] += uint64(len(run))
			continue
		}
		if i == 0 || to.Port != recipients[i-1].Port {
			counters.Received.Count(path, run)
		}
		if state := qp.attr.State; state < ib.RTR || state == ib.Error {
			counters.Drops[link.DropQPState] += uint64(len(run))
			continue
		}
		qp.totals.Received.Count(path, run)
		qp.refresh(qp.shared, qp.Owner)
		qp.takeRequests(path, run)
	}
}

// takeFrame queues a frame to be stored, with its VLAN tag if it has one.
func (r *receiver) takeFrame(p *roce.Packet) *refusal {
	if refused := r.claim(r.SRQ); refused != nil {
		return refused
	}
	if uint64(len(p.Payload)) > r.capacity {
		reason := because(ib.IDSmallReceive, "the frame has %d bytes, and the receive buffer holds %d",
			len(p.Payload), r.capacity).Hint("Make every receive as long as the longest frame, with its headers.")
		return refuse(0, ib.LocalLengthError, reason)
	}
	if refused := r.scatter(p.PSN, 0, p.Payload, true); refused != nil {
		return refused
	}
	r.finish(p, uint32(len(p.Payload))).ChecksumOK = r.checksumsOK(p)
	return nil
}

func (r *receiver) checksumsOK(p *roce.Packet) bool {
	return r.Checksums && ipPacketOf(r.Type, p.Payload).ChecksumsOK()
}
