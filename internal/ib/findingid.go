package ib

import (
	"slices"
	"syscall"
)

// FindingID is the kind of a finding. Its name stands in messages, reports and
// suppression files, so it never changes. docs/troubleshooting.md lists them all.
type FindingID uint8

// The kinds of finding. The zero value is none.
const (
	_ FindingID = iota

	// Calls that fail.
	IDBadArgument
	IDBadMemory
	IDUnknownObject
	IDInUse
	IDOverLimit
	IDOutOfResources
	IDUnsupported
	IDQPTransition
	IDBadAddress
	IDInheritedContext
	IDIoctlOnly
	IDDeviceGone
	IDPostRefused
	IDPostTooEarly
	IDInjected

	// Connections.
	IDCMState
	IDCMUnresolved
	IDCMRejected
	IDCMUnreachable
	IDCMEarlyConnect

	// Queues and events.
	IDCQOverrun
	IDCQUnwritable
	IDEventDropped
	IDUnackedEvent
	IDUnpolledCQ

	// Requests that fail, or do not arrive.
	IDRequestFailed
	IDBadKey
	IDRevokedKey
	IDWrongPD
	IDOutOfBounds
	IDNoAccess
	IDUnmappedMemory
	IDBadWindow
	IDBadRequest
	IDTooLong
	IDMisaligned
	IDReadDepth
	IDNoReceive
	IDSmallReceive
	IDMTUMismatch
	IDPSNMismatch
	IDWrongQKey
	IDWrongPeer
	IDGIDType
	IDPeerNotReady
	IDPeerGone
	IDPortDown
	IDNoAnswer
	IDBadPacket

	// Code that passes by luck.
	IDEarlyDereg
	IDBufferChanged
	IDBufferOverwritten
	IDBufferUnmapped
	IDNeverSignalled
	IDUnfencedRead
	IDMemlock
	IDSendQueueOverflow
	IDStaleKey
	IDUnpinnable

	// Risks.
	IDMTUAboveActive
	IDLeftAtExit
	IDSmallCQ
	IDUndrainedSRQ
	IDForkSharedPage
	IDNotPinned
	IDNeedsPrivilege
	IDBeyondLinux
	IDIgnoredFilter

	// The run as a whole.
	IDNoTraffic
	IDStillAttached
	IDOtherNamespace
	IDTooManyFindings

	numFindingIDs
)

var findingNames = [numFindingIDs]string{
	IDBadArgument:      "bad-argument",
	IDBadMemory:        "bad-memory",
	IDUnknownObject:    "unknown-object",
	IDInUse:            "in-use",
	IDOverLimit:        "over-limit",
	IDOutOfResources:   "out-of-resources",
	IDUnsupported:      "unsupported",
	IDQPTransition:     "qp-transition",
	IDBadAddress:       "bad-address",
	IDInheritedContext: "inherited-context",
	IDIoctlOnly:        "ioctl-only",
	IDDeviceGone:       "device-gone",
	IDPostRefused:      "post-refused",
	IDPostTooEarly:     "post-too-early",
	IDInjected:         "injected",

	IDCMState:        "cm-state",
	IDCMUnresolved:   "cm-unresolved",
	IDCMRejected:     "cm-rejected",
	IDCMUnreachable:  "cm-unreachable",
	IDCMEarlyConnect: "cm-early-connect",

	IDCQOverrun:    "cq-overrun",
	IDCQUnwritable: "cq-unwritable",
	IDEventDropped: "event-dropped",
	IDUnackedEvent: "unacked-event",
	IDUnpolledCQ:   "unpolled-cq",

	IDRequestFailed:  "request-failed",
	IDBadKey:         "bad-key",
	IDRevokedKey:     "revoked-key",
	IDWrongPD:        "wrong-pd",
	IDOutOfBounds:    "out-of-bounds",
	IDNoAccess:       "no-access",
	IDUnmappedMemory: "unmapped-memory",
	IDBadWindow:      "bad-window",
	IDBadRequest:     "bad-request",
	IDTooLong:        "too-long",
	IDMisaligned:     "misaligned",
	IDReadDepth:      "read-depth",
	IDNoReceive:      "no-receive",
	IDSmallReceive:   "small-receive",
	IDMTUMismatch:    "mtu-mismatch",
	IDPSNMismatch:    "psn-mismatch",
	IDWrongQKey:      "wrong-qkey",
	IDGIDType:        "gid-type",
	IDWrongPeer:      "wrong-peer",
	IDPeerNotReady:   "peer-not-ready",
	IDPeerGone:       "peer-gone",
	IDPortDown:       "port-down",
	IDNoAnswer:       "no-answer",
	IDBadPacket:      "bad-packet",

	IDEarlyDereg:        "early-dereg",
	IDBufferChanged:     "buffer-changed",
	IDBufferOverwritten: "buffer-overwritten",
	IDBufferUnmapped:    "buffer-unmapped",
	IDNeverSignalled:    "never-signalled",
	IDUnfencedRead:      "unfenced-read",
	IDMemlock:           "memlock",
	IDSendQueueOverflow: "sq-overflow",
	IDStaleKey:          "stale-key",
	IDUnpinnable:        "unpinnable",

	IDMTUAboveActive: "mtu-above-active",
	IDLeftAtExit:     "left-at-exit",
	IDSmallCQ:        "small-cq",
	IDUndrainedSRQ:   "undrained-srq",
	IDForkSharedPage: "fork-shared-page",
	IDNotPinned:      "not-pinned",
	IDNeedsPrivilege: "needs-privilege",
	IDBeyondLinux:    "beyond-linux",
	IDIgnoredFilter:  "ignored-filter",

	IDNoTraffic:       "no-traffic",
	IDStillAttached:   "still-attached",
	IDOtherNamespace:  "other-namespace",
	IDTooManyFindings: "too-many-findings",
}

func (id FindingID) String() string { return findingNames[id] }

// FindingIDs returns the names of all kinds of finding.
func FindingIDs() []string { return slices.Clone(findingNames[1:]) }

// idOfErrno is the kind of a refusal that names none.
func idOfErrno(errno syscall.Errno) FindingID {
	switch errno {
	case syscall.EFAULT:
		return IDBadMemory
	case syscall.ENOENT, syscall.EBADF:
		return IDUnknownObject
	case syscall.EBUSY:
		return IDInUse
	case syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE:
		return IDOutOfResources
	case syscall.EOPNOTSUPP, syscall.ENOSYS:
		return IDUnsupported
	case syscall.EADDRNOTAVAIL, syscall.EADDRINUSE:
		return IDBadAddress
	case syscall.EIO:
		return IDDeviceGone
	}
	return IDBadArgument
}
