package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// bind binds a memory window of a PD.
func (p *protection) bind(domain *Domain, b *ib.Bind) *denial {
	window, region := p.keys.find(b.NewKey), p.keys.find(b.Region)
	if reason := checkBind(domain, b, window, region); reason.Text != "" {
		return &denial{reason: reason}
	}
	window.unbind()
	window.key = b.NewKey
	if b.Length == 0 {
		return nil
	}
	window.parent = region
	window.Extent = Extent{domain, b.Addr, region.Addr + (b.Addr - region.Start), b.Length, b.Access}
	if b.Access&ib.ZeroBased != 0 {
		window.Start = 0
	}
	region.windows++
	if window.WindowType == 2 {
		if p.windows == nil {
			p.windows = map[*Region]struct{}{}
		}
		window.binder, p.windows[window] = p, struct{}{}
	}
	return nil
}

// checkBind says why a bind is wrong, or returns the zero Reason.
func checkBind(domain *Domain, b *ib.Bind, window, region *Region) (wrong ib.Reason) {
	switch {
	case window == nil || window.WindowType == 0 || window.Domain != domain:
		return because(ib.IDBadKey, "key %#x names no memory window in the QP's PD", b.NewKey)
	case window.WindowType == 1 && b.Access&ib.ZeroBased != 0:
		return because(ib.IDBadWindow, "a type 1 window cannot be zero-based")
	case window.WindowType == 2 && window.parent != nil:
		return because(ib.IDBadWindow, "the type 2 window %#x is bound already", window.key).
			Hint("Invalidate it first.")
	case window.WindowType == 2 && b.Length == 0:
		return because(ib.IDBadWindow, "a type 2 window cannot be bound to no bytes").Hint("Invalidate it instead.")
	case b.Length == 0:
		// That unbinds a type 1 window, whatever the region.
	case region == nil || region.key != b.Region || region.WindowType != 0 || region.Domain != domain:
		return because(ib.IDBadKey, "lkey %#x names no memory region in the QP's PD", b.Region)
	case region.Access&ib.WindowBind == 0:
		return because(ib.IDNoAccess, "lkey %#x lacks %v", b.Region, ib.WindowBind).
			Hint("Add the flag where the memory is registered.")
	case b.Access&(ib.RemoteWrite|ib.RemoteAtomic) != 0 && region.Access&ib.LocalWrite == 0:
		return because(ib.IDNoAccess, "the window allows writing, and lkey %#x lacks %v", b.Region, ib.LocalWrite)
	case !region.Covers(b.Addr, b.Length):
		return explainBounds(&access{key: b.Region, addr: b.Addr, length: b.Length, purpose: windowRange}, region)
	}
	return wrong
}

func (r *Region) unbind() {
	if r.binder != nil {
		delete(r.binder.windows, r)
	}
	if r.parent != nil {
		r.parent.windows--
	}
	r.parent, r.binder = nil, nil
}

func (p *protection) unbindAll() {
	for window := range p.windows {
		window.unbind()
	}
}

// invalidate unbinds a type 2 window of a PD.
func (p *protection) invalidate(domain *Domain, key roce.Key) *denial {
	var reason ib.Reason
	switch window := p.keys.find(key); {
	case window == nil || window.Domain != domain || window.WindowType == 0 && window.key != key:
		reason = because(ib.IDBadKey, "key %#x names no memory window in the QP's PD", key)
	case window.WindowType != 2:
		reason = because(ib.IDBadWindow, "key %#x is not a type 2 window, and only those can be invalidated", key)
	case window.key != key:
		reason = because(ib.IDRevokedKey, "key %#x is stale: its window now has the key %#x", key, window.key)
	case window.binder != nil && window.binder != p:
		reason = because(ib.IDWrongPD, "key %#x is a type 2 window that only QP %#x, which bound it, may invalidate",
			key, window.binder.qpn)
	default:
		window.unbind()
		return nil
	}
	return &denial{ib.BadKey, reason}
}
