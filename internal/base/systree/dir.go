package systree

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Dir is a tree on disk. Unlike [os.DirFS], it does not block on a pipe.
type Dir string

func (d Dir) at(name string) string { return string(d) + "/" + name }

// Open implements [fs.FS].
func (d Dir) Open(name string) (fs.File, error) {
	file, err := os.OpenFile(d.at(name), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Lstat implements [fs.ReadLinkFS].
func (d Dir) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(d.at(name)) }

// ReadLink makes an absolute link relative if it stays in the tree.
func (d Dir) ReadLink(name string) (string, error) {
	target, err := os.Readlink(d.at(name))
	if err != nil || !filepath.IsAbs(target) {
		return target, err
	}
	root, _ := filepath.Abs(string(d)) // after an error here or below, nothing is inside
	resolved, _ := filepath.EvalSymlinks(root)
	for _, root := range []string{root, resolved} {
		if inside, err := filepath.Rel(root, target); err == nil && filepath.IsLocal(inside) {
			return filepath.Rel(filepath.Dir(name), inside)
		}
	}
	return target, nil
}
