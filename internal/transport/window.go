package transport

import (
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// bind carries out a window bind, or says why it cannot.
func (qp *QP) bind(b *ib.Bind) (ib.Reason, bool) {
	keys := qp.engine.keys.live
	window, region := keys[indexOf(b.NewKey)], keys[indexOf(b.Region)]
	switch {
	case window == nil || window.WindowType == 0 || window.Domain != qp.Domain:
		return ib.Because("key %#x names no memory window in the QP's PD", b.NewKey), false
	case window.WindowType == 1 && b.Access&ib.ZeroBased != 0:
		return ib.Because("a type 1 window cannot be zero-based"), false
	case window.WindowType == 2 && window.parent != nil:
		return ib.Because("the type 2 window %#x is bound already", window.key).Hint("Invalidate it first."), false
	case window.WindowType == 2 && b.Length == 0:
		return ib.Because("a type 2 window cannot be bound to no bytes").Hint("Invalidate it instead."), false
	case b.Length == 0:
		window.unbind()
		window.key = b.NewKey
		return ib.Reason{}, true
	case region == nil || region.key != b.Region || region.WindowType != 0 || region.Domain != qp.Domain:
		return ib.Because("lkey %#x names no memory region in the QP's PD", b.Region), false
	case region.Access&ib.WindowBind == 0:
		return ib.Because("lkey %#x lacks %v", b.Region, ib.WindowBind).Hint("Add the flag where the memory is registered."), false
	case b.Access&(ib.RemoteWrite|ib.RemoteAtomic) != 0 && region.Access&ib.LocalWrite == 0:
		return ib.Because("the window allows writing, and lkey %#x lacks %v", b.Region, ib.LocalWrite), false
	case !region.covers(b.Addr, b.Length):
		return explainBounds(&use{key: b.Region, addr: b.Addr, length: b.Length, what: "window"}, region), false
	}
	window.unbind()
	window.key, window.parent = b.NewKey, region
	window.Extent = Extent{qp.Domain, b.Addr, region.Addr + (b.Addr - region.Start), b.Length, b.Access}
	if b.Access&ib.ZeroBased != 0 {
		window.Start = 0
	}
	region.windows++
	if window.WindowType == 2 {
		if qp.windows == nil {
			qp.windows = map[*Region]struct{}{}
		}
		window.qp, qp.windows[window] = qp, struct{}{}
	}
	return ib.Reason{}, true
}

func (r *Region) unbind() {
	if r.qp != nil {
		delete(r.qp.windows, r)
	}
	if r.parent != nil {
		r.parent.windows--
	}
	r.parent, r.qp = nil, nil
}

// invalidate unbinds a type 2 window, or says why it cannot.
func (qp *QP) invalidate(domain *Domain, key roce.Key) (ib.Reason, bool) {
	window := qp.engine.keys.live[indexOf(key)]
	switch {
	case window == nil || window.Domain != domain || window.WindowType == 0 && window.key != key:
		return ib.Because("key %#x names no memory window in the QP's PD", key), false
	case window.WindowType != 2:
		return ib.Because("key %#x is not a type 2 window, and only those can be invalidated", key), false
	case window.key != key:
		return ib.Because("key %#x is stale: its window now has the key %#x", key, window.key), false
	case window.qp != nil && window.qp != qp:
		return ib.Because("key %#x is a type 2 window that only QP %#x, which bound it, may invalidate", key, window.qp.QPN), false
	}
	window.unbind()
	return ib.Reason{}, true
}
