package topo

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/systree"
)

// folder is a directory of sysfs. An attribute that cannot be read is empty.
//
// Every read goes through it, so that it has limits, and so that a bundle captures it.
type folder struct {
	tree *systree.Tree
	root string // what people call the tree
	name string // within the tree
}

func (f folder) String() string { return filepath.Join(f.root, f.name) }

func (f folder) in(name string) folder { return folder{f.tree, f.root, path.Join(f.name, name)} }

// atPath is the folder of the same tree whose path has these names.
func (f folder) atPath(names []string) folder { return folder{f.tree, f.root, path.Join(names...)} }

func (f folder) at(prefix string, number int) folder { return f.in(prefix + strconv.Itoa(number)) }

func (f folder) list() ([]string, error) {
	if f.tree == nil { // a Machine that was not discovered
		return nil, fs.ErrNotExist
	}
	names, err := f.tree.List(f.name)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: input.Brief(f.String()), Err: err}
	}
	return names, nil
}

// numbered returns, in order, the numbers that follow the prefix in the names here.
func (f folder) numbered(prefix string) (numbers []int) {
	names, _ := f.list()
	for _, name := range names {
		digits, found := strings.CutPrefix(name, prefix)
		if number, err := strconv.Atoi(digits); found && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// text copes with saved trees, to which other systems add a byte order mark or carriage returns.
func (f folder) text(name string) string {
	if f.tree == nil {
		return ""
	}
	content, _ := f.tree.Read(f.in(name).name)
	return strings.Trim(content, " \t\r\n\x00\ufeff")
}

// link returns what a link says, or "" if there is none.
func (f folder) link(name string) string {
	if f.tree == nil {
		return ""
	}
	target, _ := f.tree.Link(f.in(name).name)
	return target
}

// exists follows links.
func (f folder) exists() bool { return f.path()[0] != "" }

func (f folder) hex(name string) (value uint32, ok bool) {
	wide, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(f.text(name)), "0x"), 16, 32)
	return uint32(wide), err == nil
}

// quantity reads the number at the start of "32.0 GT/s PCIe", or returns 0.
func (f folder) quantity(name string) float64 {
	number, _, _ := strings.Cut(f.text(name), " ")
	if value, err := strconv.ParseFloat(number, 64); err == nil && 0 < value && value < 1e9 {
		return value
	}
	return 0
}

// path returns the names on the way from the root to the folder, with links followed.
// For what does not exist, that is one empty name.
func (f folder) path() []string {
	resolved := ""
	if f.tree != nil {
		resolved, _ = f.tree.Resolve(f.name)
	}
	names := strings.Split(resolved, "/")
	for i, name := range names {
		if !slices.Contains(names[:i], name) {
			continue
		}
		if _, err := device.ParseBusID(name); err == nil {
			_ = f.tree.Refuse(f.name, "is in a loop: %s is its own parent", name) // Discover reports it
			break
		}
	}
	return names
}
