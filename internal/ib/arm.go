package ib

// Arm is a request for one completion event, as the PCI adapters' doorbell records hold it.
type Arm struct {
	Requested, SolicitedOnly bool
	// Sequence has two bits, and rises with each event that the provider reads.
	Sequence uint8
	// Consumer is the 24-bit index of the first entry that had not been polled.
	Consumer uint32
}
