package bundle

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/systree"
	"github.com/halyard/halyard/topo"
)

// The limits of a bundle that is read.
const (
	maxPacked   = 64 << 20
	maxUnpacked = 256 << 20
	maxKept     = 32 << 20 // of names and of files that may be attributes
	maxEntries  = 100_000
	maxName     = 4096
)

var errUnpacked = fmt.Errorf("it unpacks to more than the limit of %d MiB", maxUnpacked>>20)

// OpenSysfs returns where the sysfs is of a bundle, packed or not. It passes any other name on as it is.
func OpenSysfs(name string) (topo.Options, error) {
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return topo.Options{Sysfs: name}, nil //nolint:nilerr // Discover says what is wrong with it
	case info.IsDir():
		return topo.Options{Sysfs: sysfsInFolder(name)}, nil
	case !info.Mode().IsRegular():
		err = errors.New("it is a pipe, socket or device, and not a folder or a bundle")
	case info.Size() > maxPacked:
		err = fmt.Errorf("it is longer than the limit of %d MiB", maxPacked>>20)
	default:
		var files tree
		files, err = readFile(name)
		if err == nil {
			// Under this name, nothing on this machine is taken to lie beside it.
			return topo.Options{Sysfs: name + "/" + sysfsFolder, FS: files}, nil
		}
	}
	return topo.Options{}, fmt.Errorf("%s is refused: %w", input.Brief(name), err)
}

// sysfsInFolder knows an unpacked bundle, and the folder into which one was unpacked.
func sysfsInFolder(folder string) string {
	candidates := []string{"."}
	if names, _ := systree.New(systree.Dir(folder)).List("."); !slices.ContainsFunc(names, isSysfsFolder) {
		if names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, topPrefix) || !isBundle(folder, name) }); len(names) == 1 {
			candidates = append(candidates, names[0])
		}
	}
	for _, name := range candidates {
		if isBundle(folder, name) {
			return filepath.Join(folder, name, sysfsFolder)
		}
	}
	return folder
}

func isBundle(folder, name string) bool {
	_, noIndex := os.Lstat(filepath.Join(folder, name, indexFile))
	info, err := os.Lstat(filepath.Join(folder, name, sysfsFolder))
	return noIndex == nil && err == nil && info.IsDir()
}

func isSysfsFolder(name string) bool { return name == "bus" || name == "class" || name == "devices" }

func readFile(name string) (tree, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer sys.CloseFiles(file)
	a := archive{files: newTree()}
	switch err := a.unpack(bufio.NewReader(io.LimitReader(file, maxPacked))); {
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return nil, errors.New("it is cut short; copy it again")
	case errors.Is(err, gzip.ErrHeader) || errors.Is(err, tar.ErrHeader):
		return nil, errors.New("it is not a .tar.gz as devinfo bundle writes, or is damaged")
	case err != nil:
		return nil, err
	}
	return a.sysfs()
}

// archive is a bundle that is being read. Nothing of it reaches the disk.
type archive struct {
	files    tree
	long     []string // files whose content was not kept
	entries  int
	kept     int
	declared int64 // the files' sizes, which for a sparse one is more than was unpacked
}

// meter counts what is unpacked.
type meter struct {
	source io.Reader
	count  int
}

func (m *meter) Read(into []byte) (int, error) {
	n, err := m.source.Read(into)
	m.count += n
	switch {
	case m.count > maxUnpacked:
		return 0, errUnpacked
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	default:
		return n, fmt.Errorf("it is damaged: %w", err)
	}
}

func (a *archive) unpack(packed io.Reader) error {
	const endMark = 1024
	unzipped, err := gzip.NewReader(packed)
	if err != nil {
		return err
	}
	stream := &meter{source: unzipped}
	for entries := tar.NewReader(stream); ; {
		before := stream.count
		header, err := entries.Next()
		if errors.Is(err, io.EOF) && stream.count-before >= endMark {
			_, err = io.Copy(io.Discard, stream) // the checksum comes last
			return err
		}
		if err == nil {
			err = a.add(header, entries)
		}
		if err != nil {
			return err
		}
	}
}

var kinds = map[byte]fs.FileMode{tar.TypeReg: 0, tar.TypeDir: fs.ModeDir, tar.TypeSymlink: fs.ModeSymlink}

func (a *archive) add(header *tar.Header, content io.Reader) error {
	name, shown := path.Clean(header.Name), input.Quote(header.Name)
	kind, known := kinds[header.Typeflag]
	a.entries++
	a.declared += min(max(header.Size, 0), maxUnpacked+1)
	switch {
	case max(a.entries, len(a.files)) > maxEntries:
		return fmt.Errorf("it has more entries than the limit of %d", maxEntries)
	case a.declared > maxUnpacked:
		return errUnpacked
	case header.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case path.IsAbs(name) || slices.Contains(strings.Split(header.Name, "/"), ".."):
		return fmt.Errorf("the name %s leads out of it", shown)
	case max(len(name), len(header.Linkname)) > maxName || strings.Count(name, "/") > systree.MaxDepth:
		return fmt.Errorf("%s is beyond the limits of %d bytes in a name and %d folders deep", shown, maxName, systree.MaxDepth)
	case !known:
		return fmt.Errorf("%s is a pipe, device or hard link", shown)
	case a.files[name] != nil && (kind != fs.ModeDir || !a.files[name].IsDir()):
		return fmt.Errorf("it has %s twice", shown)
	}
	name = strings.Clone(name) // a header's texts are parts of one that may be far longer
	e := a.files.add(name, kind)
	if e == nil {
		return fmt.Errorf("%s lies under a link or a file", shown)
	}
	switch {
	case kind == fs.ModeSymlink:
		e.content = strings.Clone(header.Linkname)
	case header.Size > systree.MaxFile:
		a.long = append(a.long, name)
	case kind.IsRegular():
		text, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		e.content = strings.Clone(strings.TrimRight(string(text), "\x00"))
	}
	a.kept += len(name) + len(e.content)
	if a.kept > maxKept {
		return fmt.Errorf("its names and attributes are more than the limit of %d MiB", maxKept>>20)
	}
	_, err := io.Copy(io.Discard, content)
	return err
}

// sysfs finds the capture, also in an archive that was made by hand, and checks all its links.
func (a *archive) sysfs() (tree, error) {
	var roots []string
	for name, e := range a.files {
		if e.IsDir() && e.name == sysfsFolder && strings.Count(name, "/") <= 1 {
			roots = append(roots, name)
		}
	}
	if slices.ContainsFunc(a.files["."].children, func(e *entry) bool { return isSysfsFolder(e.name) }) {
		roots = []string{"."}
	}
	if len(roots) != 1 {
		return nil, fmt.Errorf("it has %d folders named %s, and a bundle has one", len(roots), sysfsFolder)
	}
	for _, name := range a.long {
		if roots[0] == "." || strings.HasPrefix(name, roots[0]+"/") {
			return nil, fmt.Errorf("%s is longer than the limit of %d KiB", input.Brief(name), systree.MaxFile>>10)
		}
	}
	links := systree.New(a.files)
	for _, name := range slices.Sorted(maps.Keys(a.files)) {
		if a.files[name].kind == fs.ModeSymlink {
			_, _ = links.Resolve(name) // one that leads nowhere is usual, and EndScan tells of the others
		}
	}
	return a.files.under(roots[0]), links.EndScan()
}
