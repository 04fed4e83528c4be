package link

// The low two bits of a traffic class are its explicit congestion notification, as RFC 3168 defines it.
const (
	ecnMask       = 0b11
	ecnCapable    = 0b10
	ecnCongestion = 0b11
)

// Mark returns a traffic class as a congested switch passes it on. That leaves alone
// a sender that is not ECN-capable, such as kernel Soft-RoCE, which so never gets a CNP.
func Mark(trafficClass uint8) uint8 {
	if trafficClass&ecnMask == 0 {
		return trafficClass
	}
	return trafficClass | ecnCongestion
}

// hasECN reports whether the path's packets have an IP header.
func (p *Path) hasECN() bool { return p.GIDType == RoCEv2 && p.DLID == 0 && !p.Raw }

// EnableECN makes the path's packets ECN-capable, if they are RoCE v2.
func (p *Path) EnableECN() {
	if p.hasECN() {
		p.TrafficClass = p.TrafficClass&^ecnMask | ecnCapable
	}
}

// ECNCapable reports whether the path's packets may be marked.
func (p *Path) ECNCapable() bool { return p.TrafficClass&ecnMask != 0 && p.hasECN() }

// Marked reports whether the path's packets have met congestion.
func (p *Path) Marked() bool { return p.TrafficClass&ecnMask == ecnCongestion && p.hasECN() }
