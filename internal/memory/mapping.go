package memory

// Mapping is a range of a client's addresses that one call mapped.
type Mapping struct {
	Start, End         uint64
	Readable, Writable bool
	// Shared says that the pages are the file's own, and so outlast the mapping.
	Shared bool
	// File is the zero value for anonymous memory. Offset is where Start is in it.
	File   File
	Offset uint64
}

// File identifies a mapped file.
type File struct {
	// Major is 0 for a file system that is not on one block device, such as tmpfs.
	Major, Minor uint32
	Inode        uint64
}

// Origin is the address that the start of the file has, or would have.
func (m *Mapping) Origin() uint64 { return m.Start - m.Offset }
