package ib

// PageLoss is a way in which a process loses pages. A NIC goes on using those that it has pinned.
type PageLoss uint32

// The ways. The shim's C source mirrors them.
const (
	Unmapped PageLoss = iota
	Remapped
	MappedOver
	// Discarded is MADV_DONTNEED, and Removed is MADV_REMOVE, which frees the pages of a shared mapping too.
	Discarded
	Removed
	HeapShrunk
	// Detached is shmdt, which names only the start of what it unmaps.
	Detached
)

func (l PageLoss) String() string {
	switch l {
	case Remapped:
		return "moved or cut off by mremap or realloc"
	case MappedOver:
		return "replaced by a mapping with MAP_FIXED"
	case Discarded:
		return "discarded with MADV_DONTNEED, which free may do"
	case Removed:
		return "discarded with MADV_REMOVE"
	case HeapShrunk:
		return "given back when the heap shrank"
	case Detached:
		return "detached with shmdt"
	default:
		return "unmapped by munmap or free"
	}
}
