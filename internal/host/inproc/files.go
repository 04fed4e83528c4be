package inproc

import (
	"io/fs"
	"os"
	"slices"

	"github.com/rxed-project/rxed/internal/node"
)

// sharedFile is a file of the machine by which processes find an XRC domain.
type sharedFile struct {
	host        *Host
	info        fs.FileInfo
	id          node.FileID
	descriptors int
}

// Pass gives the process a descriptor for a file, to name in a command.
func (p *Process) Pass(file *os.File) (number int32, err error) {
	info, err := file.Stat()
	if err != nil {
		return -1, err
	}
	h := p.host
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.sharedFiles, func(f *sharedFile) bool { return os.SameFile(f.info, info) })
	if i < 0 {
		i = len(h.sharedFiles)
		h.sharedFiles = append(h.sharedFiles, &sharedFile{host: h, info: info, id: h.newID()})
	}
	h.sharedFiles[i].descriptors++
	return p.install(h.sharedFiles[i]), nil
}

func (f *sharedFile) ID() node.FileID { return f.id }

func (f *sharedFile) Duplicate() (node.Descriptor, error) {
	f.descriptors++
	return f, nil
}

func (f *sharedFile) Close() {
	f.descriptors--
	if f.descriptors == 0 {
		f.host.sharedFiles = slices.DeleteFunc(f.host.sharedFiles, func(other *sharedFile) bool { return other == f })
	}
}
