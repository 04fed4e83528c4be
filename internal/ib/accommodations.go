package ib

// Accommodations lists every place where rxed departs from Linux or from a
// model's hardware for the sake of particular programs. Each has a switch.
type Accommodations struct {
	// AwaitListener holds a connection request for a bound port until the port is listened on.
	// perftest and qperf tell their peer to connect before they call rdma_listen.
	AwaitListener bool
	// ForgiveCrossedRejects reports no rejection by a peer whose own request the process has accepted.
	// Peers that dial each other at once, as libfabric's do, keep one connection and reject the other.
	ForgiveCrossedRejects bool
	// GoCMUnchanged gives an id that is created without a QP type InfiniBand's reject reasons and padded private
	// data on an RNIC too, and an IPv6 wildcard that always covers IPv4. Package verbs/cm promises those.
	GoCMUnchanged bool
	// IPv4InSL reports an SL of 2 for a datagram that came over IPv4, on every model.
	// UCX reads the packet's type from that field, where Mellanox hardware puts it.
	IPv4InSL bool
}

// AllAccommodations is what a daemon runs with.
func AllAccommodations() Accommodations {
	return Accommodations{AwaitListener: true, ForgiveCrossedRejects: true, GoCMUnchanged: true, IPv4InSL: true}
}
