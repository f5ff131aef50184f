package bundle

import (
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tree is files in memory, by name, with "." for the root. As a file system it follows no
// link, which is all that package systree asks.
type tree map[string]*entry

// entry is a folder, a file or a link. It is its own [fs.FileInfo].
type entry struct {
	name     string
	kind     fs.FileMode
	content  string // or a link's target
	children []*entry
}

func newTree() tree { return tree{".": {name: ".", kind: fs.ModeDir}} }

// add makes an empty entry and the folders above it, unless they are there. It returns nil
// if what is above it is no folder.
func (t tree) add(name string, kind fs.FileMode) *entry {
	if known := t[name]; known != nil {
		return known
	}
	parent := t.add(path.Dir(name), fs.ModeDir)
	if parent == nil || !parent.IsDir() {
		return nil
	}
	t[name] = &entry{name: path.Base(name), kind: kind}
	parent.children = append(parent.children, t[name])
	return t[name]
}

// under returns the tree whose root is that folder.
func (t tree) under(folder string) tree {
	if folder == "." {
		return t
	}
	sub := tree{".": t[folder]}
	for name, e := range t {
		if rest, inside := strings.CutPrefix(name, folder+"/"); inside {
			sub[rest] = e
		}
	}
	return sub
}

func (t tree) Lstat(name string) (fs.FileInfo, error) {
	if t[name] == nil {
		return nil, unix.ENOENT
	}
	return t[name], nil
}

func (t tree) ReadLink(name string) (string, error) {
	if t[name] == nil || t[name].kind != fs.ModeSymlink {
		return "", unix.EINVAL
	}
	return t[name].content, nil
}

func (t tree) Open(name string) (fs.File, error) {
	e := t[name]
	if e == nil {
		return nil, unix.ENOENT
	}
	return &openEntry{strings.NewReader(e.content), e, e.children}, nil
}

func (e *entry) Name() string      { return e.name }
func (e *entry) Size() int64       { return int64(len(e.content)) }
func (e *entry) Mode() fs.FileMode { return e.kind }
func (*entry) ModTime() time.Time  { return time.Time{} }
func (e *entry) IsDir() bool       { return e.kind.IsDir() }
func (*entry) Sys() any            { return nil }

type openEntry struct {
	io.Reader
	entry    *entry
	unlisted []*entry
}

func (o *openEntry) Stat() (fs.FileInfo, error) { return o.entry, nil }

func (*openEntry) Close() error { return nil }

func (o *openEntry) ReadDir(most int) (entries []fs.DirEntry, err error) {
	if len(o.unlisted) == 0 && most > 0 {
		return nil, io.EOF
	}
	for len(o.unlisted) > 0 && (most <= 0 || len(entries) < most) {
		entries, o.unlisted = append(entries, fs.FileInfoToDirEntry(o.unlisted[0])), o.unlisted[1:]
	}
	return entries, nil
}
