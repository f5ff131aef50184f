// Package systree reads sysfs, or a copy of it that nobody vouches for. It follows links
// itself, so it never leaves the tree, and every read has a limit.
package systree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/input"
)

// The limits of one read.
const (
	MaxFile    = 64 << 10
	MaxDepth   = 64
	maxLinks   = 40 // as in the kernel
	maxListing = 1 << 15
)

// The limits of a scan. A server with thousands of PCI functions stays far below them.
const (
	maxKept  = 16 << 20 // bytes of names and content
	maxSteps = 4 << 20  // a step is a name on a path, or 64 bytes that are read
	maxNodes = 100_000
)

// Tree reads a file system, which it asks only for names that have no link on their way.
//
// Until [Tree.EndScan] it belongs to one goroutine, remembers what it has looked up, and
// limits all reads together. After that it changes no more, and any goroutine may use it.
type Tree struct {
	files fs.FS
	scan  *scan
}

type scan struct {
	nodes       map[string]node
	steps, kept int
	fault       error
	trusted     bool
}

type node struct {
	kind   fs.FileMode
	target string // of a link
}

// New begins a scan. Links are followed if files is an [fs.ReadLinkFS].
func New(files fs.FS) *Tree { return &Tree{files, &scan{nodes: map[string]node{}}} }

// Trust lifts the limits on the scan as a whole, for the kernel's own tree.
func (t *Tree) Trust() { t.scan.trusted = true }

// EndScan returns the first sign that the tree is no sysfs. A missing or unreadable file is none.
func (t *Tree) EndScan() error {
	fault := t.scan.fault
	t.scan = nil
	return fault
}

// Refuse returns an error about a name, and keeps the first for [Tree.EndScan].
func (t *Tree) Refuse(name, format string, args ...any) error {
	return t.fail(fmt.Errorf("%s %s", input.Brief(name), fmt.Sprintf(format, args...)))
}

func (t *Tree) fail(err error) error {
	if t.scan != nil && t.scan.fault == nil {
		t.scan.fault = err
	}
	return err
}

var errTooLarge = fmt.Errorf("it is too large: the limits are %d files, %d MiB in them, and %d steps to read them", maxNodes, maxKept>>20, maxSteps)

func (t *Tree) spend(steps, kept int) error {
	s := t.scan
	if s == nil || s.trusted {
		return nil
	}
	s.steps, s.kept = s.steps+steps, s.kept+kept
	if s.steps > maxSteps || s.kept > maxKept || len(s.nodes) > maxNodes {
		return t.fail(errTooLarge)
	}
	return nil
}

func (t *Tree) lookUp(name string) (n node, err error) {
	if t.scan != nil {
		if known, found := t.scan.nodes[name]; found {
			return known, nil
		}
	}
	info, err := fs.Lstat(t.files, name)
	if err != nil {
		_ = t.spend(16, 0) // a miss is not remembered; the next step reports the limit
		return n, err
	}
	n.kind = info.Mode().Type()
	if n.kind == fs.ModeSymlink {
		n.target, err = fs.ReadLink(t.files, name)
	}
	if err == nil && t.scan != nil {
		t.scan.nodes[name] = n
		err = t.spend(0, len(name)+len(n.target))
	}
	return n, err
}

// walk is the resolution of one name.
type walk struct {
	*Tree
	links int
}

// follow goes along a path from a folder. via is the link that gave the path, for errors.
func (w *walk) follow(at, rest, via string) (_ string, kind fs.FileMode, err error) {
	kind = fs.ModeDir
	for part := range strings.SplitSeq(rest, "/") {
		if err := w.spend(1+len(at)/256, 0); err != nil {
			return "", 0, err
		}
		switch {
		case kind != fs.ModeDir:
			return "", 0, unix.ENOTDIR
		case part == ".." && at == ".":
			return "", 0, w.Refuse(via, "leads out of the tree")
		case part == "..":
			at = path.Dir(at)
		case part == "" || part == ".":
		case strings.Count(at, "/")+1 >= MaxDepth:
			return "", 0, w.Refuse(via, "leads more than %d folders deep", MaxDepth)
		default:
			at, kind, err = w.enter(at, part)
			if err != nil {
				return "", 0, err
			}
		}
	}
	return at, kind, nil
}

func (w *walk) enter(folder, part string) (string, fs.FileMode, error) {
	name := strings.TrimPrefix(folder+"/"+part, "./")
	n, err := w.lookUp(name)
	if err != nil || n.kind != fs.ModeSymlink {
		return name, n.kind, err
	}
	w.links++
	switch {
	case path.IsAbs(n.target):
		return "", 0, w.Refuse(name, "leads out of the tree, to %s", input.Brief(n.target))
	case w.links > maxLinks:
		return "", 0, w.Refuse(name, "is in a loop of links, or a chain of more than %d", maxLinks)
	}
	end, kind, err := w.follow(folder, n.target, name)
	// The kernel has these two lead to a folder above them.
	if err == nil && part != "device" && part != "subsystem" && (end == "." || strings.HasPrefix(name, end+"/")) {
		return "", 0, w.Refuse(name, "is a loop: it leads to a folder that holds it")
	}
	return end, kind, err
}

func (t *Tree) resolve(name string) (string, fs.FileMode, error) {
	return (&walk{Tree: t}).follow(".", name, name)
}

// Resolve returns the name that has no link on its way, of something that exists.
func (t *Tree) Resolve(name string) (string, error) {
	resolved, _, err := t.resolve(name)
	return resolved, err
}

// Link returns what a link says, and does not follow it.
func (t *Tree) Link(name string) (string, error) {
	folder, err := t.Resolve(path.Dir(name))
	if err != nil {
		return "", err
	}
	n, err := t.lookUp(path.Join(folder, path.Base(name)))
	if err == nil && n.kind != fs.ModeSymlink {
		err = unix.EINVAL
	}
	return n.target, err
}

func (t *Tree) open(name string, want fs.FileMode) (fs.File, error) {
	resolved, kind, err := t.resolve(name)
	switch {
	case err != nil:
		return nil, err
	case kind == want:
		return t.files.Open(resolved)
	case kind == fs.ModeDir:
		return nil, unix.EISDIR
	case kind.IsRegular():
		return nil, unix.ENOTDIR
	default:
		return nil, t.Refuse(resolved, "is a pipe, socket or device, which may never end")
	}
}

// Read returns a file without the zeros at its end, with which tar pads an attribute to its stated size.
// Of one that is too long it returns the start, and an error.
func (t *Tree) Read(name string) (string, error) {
	file, err := t.open(name, 0)
	if err != nil {
		return "", err
	}
	defer file.Close() //nolint:errcheck // it was only read
	padded, err := io.ReadAll(io.LimitReader(file, MaxFile+1))
	content := bytes.TrimRight(padded[:min(len(padded), MaxFile)], "\x00")
	if err := errors.Join(err, t.spend(len(padded)/64, len(content))); err != nil {
		return "", err
	}
	if len(padded) > MaxFile {
		err = t.Refuse(name, "is longer than the limit of %d KiB", MaxFile>>10)
	}
	return string(content), err
}

// List returns the names in a folder, sorted.
func (t *Tree) List(name string) (names []string, err error) {
	file, err := t.open(name, fs.ModeDir)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	folder, lists := file.(fs.ReadDirFile)
	if !lists {
		return nil, unix.ENOTDIR
	}
	for err == nil {
		var entries []fs.DirEntry
		entries, err = folder.ReadDir(1024)
		for _, entry := range entries {
			names = append(names, entry.Name())
			if err := t.spend(16, len(name)+len(entry.Name())); err != nil {
				return nil, err
			}
		}
		if len(names) > maxListing {
			return nil, t.Refuse(name, "has more entries than the limit of %d", maxListing)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}
