// Package roce encodes and decodes RoCEv2: InfiniBand transport packets inside
// UDP.
//
// There are three layers. A [Packet] is the transport headers and payload. An
// [Envelope] is the IP and UDP header fields around it, which the invariant CRC
// (ICRC) also covers. A [Frame] adds Ethernet addresses.
//
// Packets and frames are appended to the caller's buffer, and a decoded payload
// refers to the bytes it came from, so neither direction allocates. The package
// is portable and does no I/O.
package roce
