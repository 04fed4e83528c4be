package sysfs

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Whoever may reach the folder that holds the trees may read them.
const (
	folderMode = 0o755
	fileMode   = 0o444
)

// files maps paths to one line of content each, or to a [linkTo]. A path that
// ends in a slash is a folder.
type files map[string]string

const linkMark = "\x00"

func linkTo(target string) string { return linkMark + target }

func (set files) add(dir string, below files) {
	for name, content := range below {
		set[dir+"/"+name] = content
	}
}

// create writes the files below root. Those with equal contents share an
// inode, which is several times faster, and safe because none is changed in place.
func (set files) create(root string) error {
	made, byContent := map[string]bool{}, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		content, path := set[name], root+"/"+name
		if dir := filepath.Dir(path); !made[dir] {
			if err := os.MkdirAll(dir, folderMode); err != nil {
				return err
			}
			made[dir] = true
		}
		var err error
		target, isLink := strings.CutPrefix(content, linkMark)
		switch twin := byContent[content]; {
		case strings.HasSuffix(name, "/"):
		case isLink:
			err = os.Symlink(target, path)
		case twin == "" || os.Link(twin, path) != nil:
			byContent[content] = path
			err = os.WriteFile(path, []byte(content+"\n"), fileMode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// update changes the files below root from the set to next. A reader sees each file whole.
// What cannot be written keeps its entry, and is tried again next time.
func (set files) update(root, scratch string, next files) (failure error) {
	for name := range set {
		if _, kept := next[name]; !kept {
			if err := os.Remove(filepath.Join(root, name)); err == nil || errors.Is(err, fs.ErrNotExist) {
				delete(set, name)
			}
		}
	}
	for name, content := range next {
		if old, ok := set[name]; ok && old == content {
			continue
		}
		if err := replace(root+"/"+name, scratch, content); err != nil {
			_ = os.Remove(scratch)
			failure = err
		} else {
			set[name] = content
		}
	}
	return failure
}

func replace(path, scratch, content string) error {
	err := os.MkdirAll(filepath.Dir(path), folderMode)
	if err != nil || strings.HasSuffix(path, "/") {
		return err
	}
	if target, isLink := strings.CutPrefix(content, linkMark); isLink {
		err = os.Symlink(target, scratch)
	} else {
		err = os.WriteFile(scratch, []byte(content+"\n"), fileMode)
	}
	if err != nil {
		return err
	}
	return os.Rename(scratch, path)
}

// prune removes the files of the set that next lacks, with the folders that only they were in.
func (set files) prune(root string, next files) {
	for name := range set {
		if _, kept := next[name]; kept {
			continue
		}
		delete(set, name)
		for path := name; os.Remove(filepath.Join(root, path)) == nil; {
			path = filepath.Dir(path)
			if _, kept := next[path+"/"]; kept {
				break
			}
		}
	}
}
