package transport

import (
	"math/bits"
	"syscall"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/wire/roce"
)

// Domain is a protection domain.
type Domain struct {
	Owner *ib.Owner
	Space memory.Space
}

// XRCDomain groups the XRC targets and SRQs that may work together.
type XRCDomain struct {
	_ byte // so that each has an address of its own
}

// Extent is the memory that a key opens.
type Extent struct {
	Domain *Domain
	// Start is the first address in work requests, and Addr the same byte's in the process.
	Start, Addr, Length uint64
	Access              ib.Access
}

// Region is a memory region or a memory window.
type Region struct {
	Extent
	key roce.Key
	// WindowType is 0 for a memory region.
	WindowType uint8
	// parent is the region that a window is bound to, and qp the QP that bound one of type 2.
	parent  *Region
	qp      *QP
	windows int
}

// Key returns the local and the remote key, which are equal.
func (r *Region) Key() roce.Key { return r.key }

// Windows returns how many windows are bound to the region.
func (r *Region) Windows() int { return r.windows }

// maxKeys keeps half of the indices free, so that a random one is soon found.
const maxKeys = 1 << 23

// keyTable finds regions by the upper 24 bits of their keys.
type keyTable struct {
	live map[uint32]*Region
	dead history[roce.Key, deadKey]
}

// deadKey is what is known of a key that is no longer valid.
type deadKey struct {
	owner  *ib.Owner
	window bool
}

// sharedBuffer names the buffer of a receive that came from an SRQ.
const sharedBuffer = "SRQ's receive buffer"

func indexOf(key roce.Key) uint32 { return uint32(key >> 8) }

// NewRegion registers memory. A window has a windowType of 1 or 2, and only the Domain of its extent.
func (e *Engine) NewRegion(extent Extent, windowType uint8) (*Region, error) {
	if len(e.keys.live) >= maxKeys {
		return nil, ib.Refuse(syscall.ENOMEM, "the daemon's clients may have %d regions and windows in all", maxKeys)
	}
	// Index 1 would make the key that ends a scatter list on mlx4.
	key := roce.Key(0)
	for indexOf(key) <= 1 || e.keys.live[indexOf(key)] != nil {
		key = roce.Key(e.random.Uint32())
	}
	r := &Region{Extent: extent, key: key, WindowType: windowType}
	e.keys.live[indexOf(key)] = r
	return r, nil
}

// CloseRegion ends a region that has no windows, or a window.
func (e *Engine) CloseRegion(r *Region) {
	r.unbind()
	delete(e.keys.live, indexOf(r.key))
	e.keys.dead.add(r.key, deadKey{r.Domain.Owner, r.WindowType != 0})
}

// use is one access to registered memory.
type use struct {
	domain       *Domain
	key          roce.Key
	addr, length uint64
	// need holds a remote right unless the key is an lkey.
	need ib.Access
	// what names the access in explanations.
	what string
}

func (u *use) remote() bool { return u.need&^ib.LocalWrite != 0 }

func (u *use) keyName() string {
	if u.remote() {
		return "rkey"
	}
	return "lkey"
}

// denial is a failed protection check.
type denial struct {
	violation ib.Violation
	reason    ib.Reason
}

// locate checks an access by a QP and returns its address in the process.
func (qp *QP) locate(u *use) (uint64, *denial) {
	r := qp.engine.keys.live[indexOf(u.key)]
	switch {
	case r == nil || r.key != u.key || r.WindowType != 0 && (r.parent == nil || !u.remote()):
		return 0, &denial{ib.BadKey, qp.engine.explainKey(u, r)}
	case r.Domain != u.domain:
		return 0, &denial{ib.BadDomain, explainDomain(u, r)}
	case r.qp != nil && r.qp != qp:
		return 0, &denial{ib.BadDomain, ib.Because("rkey %#x is a type 2 window that only QP %#x may use", u.key, r.qp.QPN)}
	case r.Access&u.need != u.need:
		return 0, &denial{ib.BadRights, ib.Because("%s %#x lacks %v, which the %s needs", u.keyName(), u.key, u.need&^r.Access, u.what).
			Hint("Add the flag where the memory is registered.")}
	case !r.covers(u.addr, u.length):
		if u.addr+u.length < u.addr {
			return 0, &denial{ib.BadWrap, explainBounds(u, r)}
		}
		return 0, &denial{ib.BadBounds, explainBounds(u, r)}
	}
	return r.Addr + (u.addr - r.Start), nil
}

func (x *Extent) covers(addr, length uint64) bool {
	return addr >= x.Start && length <= x.Length && addr-x.Start <= x.Length-length
}

func (e *Engine) explainKey(u *use, r *Region) ib.Reason {
	name := u.keyName()
	swapped := roce.Key(bits.ReverseBytes32(uint32(u.key)))
	other := e.keys.live[indexOf(swapped)]
	switch {
	case other != nil && other.key == swapped && other.Domain.Owner == u.domain.Owner:
		return ib.Because("%s %#x is unknown, but it is the byte-swapped form of the valid key %#x", name, u.key, swapped).
			Hint("Convert the key with htonl and ntohl at both ends, or at neither.")
	case e.keys.dead.entries[u.key] == deadKey{u.domain.Owner, true}:
		return ib.Because("%s %#x is stale: its memory window was deallocated", name, u.key).
			Hint("Deallocate a window only after the peer has finished with it.")
	case e.keys.dead.entries[u.key].owner == u.domain.Owner:
		return ib.Because("%s %#x is stale: its memory was deregistered", name, u.key).
			Hint("Deregister memory only after all work on it has completed.")
	case r == nil || r.Domain.Owner != u.domain.Owner || r.WindowType == 0:
		return ib.Because("%s %#x is not the key of any memory of pid %d", name, u.key, u.domain.Owner.PID).
			Hint("Check which key is passed: an SGE takes the sender's lkey, a remote address the peer's rkey.")
	case !u.remote():
		return ib.Because("lkey %#x belongs to a memory window, which has only an rkey", u.key)
	case r.key != u.key:
		return ib.Because("rkey %#x is stale: its window now has the key %#x", u.key, r.key)
	}
	return ib.Because("rkey %#x belongs to a memory window that is not bound, or was invalidated", u.key)
}

func explainDomain(u *use, r *Region) ib.Reason {
	if r.Domain.Owner != u.domain.Owner {
		return ib.Because("%s %#x belongs to another process than pid %d", u.keyName(), u.key, u.domain.Owner.PID).
			Hint("An SGE takes the sender's lkey, a remote address the peer's rkey.")
	}
	reason := ib.Because("%s %#x belongs to another PD than the queue does", u.keyName(), u.key)
	switch {
	case u.what == sharedBuffer:
		return reason.Hint("Register the memory in the PD of the SRQ.")
	case u.remote():
		return reason.Hint("Register the memory in the PD of the QP that the request arrives at.")
	}
	return reason.Hint("Register the memory in the PD of the QP.")
}

func explainBounds(u *use, r *Region) ib.Reason {
	const remedy = "Check the address and the length against the registration."
	end := r.Start + r.Length
	switch {
	case u.addr < r.Start:
		return ib.Because("%s %#x covers %#x..%#x, and the %s starts at %#x, %v before it",
			u.keyName(), u.key, r.Start, end, u.what, u.addr, byteCount(r.Start-u.addr)).Hint(remedy)
	case u.addr > end:
		return ib.Because("%s %#x covers %#x..%#x, and the %s starts at %#x, %v past it",
			u.keyName(), u.key, r.Start, end, u.what, u.addr, byteCount(u.addr-end)).Hint(remedy)
	}
	return ib.Because("%s %#x covers %#x..%#x, and the %s ends %v past it",
		u.keyName(), u.key, r.Start, end, u.what, byteCount(u.length-(end-u.addr))).Hint(remedy)
}

// buffer is the scatter or gather list of a work request.
type buffer struct {
	domain *Domain
	sges   []ib.SGE
	need   ib.Access
	what   string
}

func lengthOf(sges []ib.SGE) (length uint64) {
	for i := range sges {
		length += uint64(sges[i].Length)
	}
	return length
}

// check checks every entry of the list, whole.
func (qp *QP) check(b buffer) *denial {
	for _, sge := range b.sges {
		if sge.Length > 0 {
			if _, denied := qp.locate(&use{b.domain, sge.Key, sge.Addr, uint64(sge.Length), b.need, b.what}); denied != nil {
				return denied
			}
		}
	}
	return nil
}

// spread appends the spans that pair data with the buffer's bytes from offset on. On a denial it appends none.
func (qp *QP) spread(spans []memory.Span, b buffer, offset uint64, data []byte) ([]memory.Span, *denial) {
	before := len(spans)
	for i := 0; i < len(b.sges) && len(data) > 0; i++ {
		sge := &b.sges[i]
		if offset >= uint64(sge.Length) {
			offset -= uint64(sge.Length)
			continue
		}
		n := min(uint64(len(data)), uint64(sge.Length)-offset)
		addr, denied := qp.locate(&use{b.domain, sge.Key, sge.Addr + offset, n, b.need, b.what})
		if denied != nil {
			return spans[:before], denied
		}
		spans = append(spans, memory.Span{Addr: addr, Data: data[:n]})
		data, offset = data[n:], 0
	}
	return spans, nil
}
