package bundle

import (
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/halyard/halyard/internal/base/systree"
)

// recorder is a file system that keeps a copy of what is read through it. What was only
// listed, or could not be read, is empty in the copy. It belongs to one goroutine.
type recorder struct {
	source fs.FS
	copied tree
}

func (r recorder) note(name string, mode fs.FileMode) {
	r.copied.add(name, mode&fs.ModeDir)
}

func (r recorder) Lstat(name string) (fs.FileInfo, error) {
	info, err := fs.Lstat(r.source, name)
	if err == nil {
		r.note(name, info.Mode())
	}
	return info, err
}

func (r recorder) ReadLink(name string) (string, error) {
	target, err := fs.ReadLink(r.source, name)
	if e := r.copied[name]; e != nil && !e.IsDir() && err == nil {
		e.kind, e.content = fs.ModeSymlink, target
		if path.IsAbs(target) || !filepath.IsLocal(path.Join(path.Dir(name), target)) {
			e.content = path.Base(target) // it cannot be followed, so only that name counts, as a driver's does
		}
	}
	return target, err
}

func (r recorder) Open(name string) (fs.File, error) {
	file, err := r.source.Open(name)
	if err != nil {
		return nil, err
	}
	return &recordedFile{File: file, recorder: r, name: name}, nil
}

type recordedFile struct {
	fs.File
	recorder recorder
	name     string
	content  []byte
}

func (f *recordedFile) Read(into []byte) (int, error) {
	n, err := f.File.Read(into)
	f.content = append(f.content, into[:n]...)
	return n, err
}

func (f *recordedFile) ReadDir(most int) ([]fs.DirEntry, error) {
	folder, lists := f.File.(fs.ReadDirFile)
	if !lists {
		return nil, fs.ErrInvalid
	}
	entries, err := folder.ReadDir(most)
	for _, e := range entries {
		f.recorder.note(path.Join(f.name, e.Name()), e.Type())
	}
	return entries, err
}

// Close keeps the first reading of a file, which is the one that Discover had.
func (f *recordedFile) Close() error {
	if e := f.recorder.copied[f.name]; e != nil && e.kind.IsRegular() && e.content == "" {
		e.content = strings.Clone(strings.TrimRight(string(f.content[:min(len(f.content), systree.MaxFile)]), "\x00"))
	}
	return f.File.Close()
}
