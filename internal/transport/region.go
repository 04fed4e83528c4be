package transport

import (
	"math/bits"
	"math/rand/v2"
	"syscall"

	"github.com/rxed-project/rxed/internal/fifo"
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
	// Pages is what the host has pinned for a memory region, or nil.
	Pages *memory.Pages
	key   roce.Key
	// WindowType is 0 for a memory region.
	WindowType uint8
	// parent is the region that a window is bound to, and binder belongs to the QP that bound one of type 2.
	parent  *Region
	binder  *protection
	windows int
	// losses is nil unless --strict has seen pages of a memory region go.
	losses []Loss
}

// Key returns the local and the remote key, which are equal.
func (r *Region) Key() roce.Key { return r.key }

// Windows returns how many windows are bound to the region.
func (r *Region) Windows() int { return r.windows }

// Covers reports whether a range, as a work request names it, lies in the extent.
func (x *Extent) Covers(addr, length uint64) bool {
	return addr >= x.Start && length <= x.Length && addr-x.Start <= x.Length-length
}

// NewRegion registers memory. A window has a windowType of 1 or 2, and only the Domain of its extent.
func (s *shared) NewRegion(extent Extent, windowType uint8) (*Region, error) {
	if len(s.keys.live) >= maxKeys {
		return nil, ib.Refuse(syscall.ENOMEM, "the daemon's clients may have %d regions and windows in all", maxKeys)
	}
	r := &Region{Extent: extent, key: s.keys.unused(), WindowType: windowType}
	s.keys.live[indexOf(r.key)] = r
	return r, nil
}

// Region returns the region or window with a key, or nil.
func (s *shared) Region(key roce.Key) *Region {
	if r := s.keys.find(key); r != nil && r.key == key {
		return r
	}
	return nil
}

// Deregistering comes before CloseRegion if the program itself has asked for that.
func (s *shared) Deregistering(r *Region) { s.config.Observer.Deregistering(r) }

// CloseRegion ends a region that has no windows, or a window.
func (s *shared) CloseRegion(r *Region) {
	r.unbind()
	s.keys.remove(r)
	s.keys.dead.Put(r.key, deadKey{r.Domain.Owner, r.WindowType != 0})
}

const (
	// maxKeys keeps half of the indices free, so that a random one is soon found.
	maxKeys = 1 << 23
	// firstKeyIndex leaves out the smallest keys, to which devices give special meanings.
	firstKeyIndex = 2
	recentKeys    = 256
)

// keyTable finds regions by the upper 24 bits of their keys.
type keyTable struct {
	random *rand.Rand
	live   map[uint32]*Region
	// recent spares most packets a look in live.
	recent [recentKeys]*Region
	dead   fifo.History[roce.Key, deadKey]
}

// deadKey is what is known of a key that is no longer valid.
type deadKey struct {
	owner  *ib.Owner
	window bool
}

func newKeyTable(random *rand.Rand) keyTable {
	return keyTable{random: random, live: map[uint32]*Region{}}
}

func indexOf(key roce.Key) uint32 { return uint32(key >> 8) }

// find returns the region at a key's index, whose key may differ in its low byte, or nil.
func (t *keyTable) find(key roce.Key) *Region {
	index := indexOf(key)
	recent := &t.recent[index%recentKeys]
	if *recent == nil || indexOf((*recent).key) != index {
		*recent = t.live[index]
	}
	return *recent
}

func (t *keyTable) remove(r *Region) {
	delete(t.live, indexOf(r.key))
	t.recent[indexOf(r.key)%recentKeys] = nil
}

func (t *keyTable) unused() (key roce.Key) {
	for indexOf(key) < firstKeyIndex || t.find(key) != nil {
		key = roce.Key(t.random.Uint32())
	}
	return key
}

// explain says why the key of an access opens nothing. r is what find gave for it.
func (t *keyTable) explain(a *access, r *Region) ib.Reason {
	owner := a.domain.Owner
	swapped := roce.Key(bits.ReverseBytes32(uint32(a.key)))
	other := t.find(swapped)
	dead, _ := t.dead.Get(a.key)
	switch {
	case other != nil && other.key == swapped && other.Domain.Owner == owner:
		return because(ib.IDBadKey, "%s is unknown, but it is the byte-swapped form of the valid key %#x", a.keyName(),
			swapped).
			Hint("Convert the key with htonl and ntohl at both ends, or at neither.")
	case dead.owner == owner && dead.window:
		return because(ib.IDRevokedKey, "%s is stale: its memory window was deallocated", a.keyName()).
			Hint("Deallocate a window only after the peer has finished with it.")
	case dead.owner == owner:
		return because(ib.IDRevokedKey, "%s is stale: its memory was deregistered", a.keyName()).
			Hint("Deregister memory only after all work on it has completed.")
	case r == nil || r.Domain.Owner != owner || r.WindowType == 0:
		return because(ib.IDBadKey, "%s is not the key of any memory of %s", a.keyName(), owner.Process()).
			Hint("Check which key is passed: an SGE takes the sender's lkey, a remote address the peer's rkey.")
	case !a.remote():
		return because(ib.IDBadKey, "lkey %#x belongs to a memory window, which has only an rkey", a.key)
	case r.key != a.key:
		return because(ib.IDRevokedKey, "rkey %#x is stale: its window now has the key %#x", a.key, r.key)
	}
	return because(ib.IDRevokedKey, "rkey %#x belongs to a memory window that is not bound, or was invalidated", a.key)
}
