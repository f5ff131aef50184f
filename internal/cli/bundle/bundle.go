// Package bundle writes what a ticket about a machine needs as one .tar.gz, and reads
// the sysfs in such a file back.
package bundle

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/systree"
	"github.com/halyard/halyard/topo"
)

const (
	topPrefix    = "devinfo-" // of the one folder that holds all
	indexFile    = "bundle.txt"
	sysfsFolder  = "sys"
	systemFolder = "system"
)

// Options says what goes into a bundle.
type Options struct {
	Topology topo.Options
	Reports  []Report
	Version  string
	// System is the root under which this machine's files are read. With "", nothing is
	// told of this machine or process.
	System string
	// Timeout bounds each probe of a driver.
	Timeout time.Duration
}

// Bundle is a bundle in memory.
type Bundle struct {
	Folder string // into which it unpacks
	Packed []byte
	// Contents names what is in the folder, and Failures what is missing or incomplete, and why.
	Contents, Failures []string
}

// part is a file of a bundle. One that has failed may still have content.
type part struct {
	name, content string
	failure       error
}

var (
	busID      = regexp.MustCompile(`\b[[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7]\b`)
	notInNames = regexp.MustCompile(`[^\w.-]`)
)

// Make fails only for a sysfs that [topo.Discover] refuses, with its error, and if ctx ends.
func Make(ctx context.Context, o Options) (*Bundle, error) {
	capture := recorder{o.Topology.FS, newTree()}
	if capture.source == nil {
		capture.source = systree.Dir(cmp.Or(o.Topology.Sysfs, "/sys"))
	}
	o.Topology.FS = capture
	machine, err := topo.Discover(o.Topology)
	if err != nil {
		return nil, err
	}
	env, now := newEnvironment(os.Environ()), time.Now().UTC()
	var parts []part
	for _, report := range o.Reports { // in turn, since a GPU may take only one process
		p := report.run(ctx, env, 2*o.Timeout+time.Minute)
		parts = append(parts, p)
		// A driver may show a card that Discover passes over, and devinfo then looks it up.
		for _, text := range slices.Compact(slices.Sorted(slices.Values(busID.FindAllString(p.content, -1)))) {
			id, _ := device.ParseBusID(text)
			if !slices.ContainsFunc(machine.Accelerators, func(a topo.Accelerator) bool { return a.BusID == id }) {
				machine.Locate(id)
			}
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	host := "saved"
	if o.System != "" {
		host, _ = os.Hostname() // it only tells bundles apart
		parts = append(parts, part{name: "variables.txt", content: env.list()}, part{name: "nodes.txt", content: listNodes(o.System)})
		for _, p := range readSystem(o.System, o.Timeout) {
			parts = append(parts, part{path.Join(systemFolder, p.name), p.content, p.failure})
		}
	}

	b := &Bundle{Folder: topPrefix + notInNames.ReplaceAllString(host, "_") + now.Format("-20060102-150405")}
	files := newTree()
	for _, p := range parts {
		if p.failure != nil {
			b.Failures = append(b.Failures, env.scrub(fmt.Sprintf("%s: %v", p.name, p.failure)))
		}
		if p.failure == nil || p.content != "" {
			files.add(p.name, 0).content = env.scrub(p.content)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(capture.copied)) {
		e := capture.copied[name]
		files.add(path.Join(sysfsFolder, name), e.kind).content = e.content
	}
	if len(files) >= maxEntries {
		b.Failures = append(b.Failures, fmt.Sprintf("%s: --sysfs will refuse it, as it has more than %d entries", sysfsFolder, maxEntries))
	}
	index := files.add(indexFile, 0)
	for _, e := range files["."].children {
		name := e.name
		if e.IsDir() {
			name += "/"
		}
		b.Contents = append(b.Contents, name)
	}
	index.content = b.index(o.Version, now)
	b.Packed, err = pack(files, b.Folder, now)
	return b, err
}

func (b *Bundle) index(version string, now time.Time) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Written by devinfo %s\nTime: %s\nContents: %s\n", version, now.Format(time.RFC3339), strings.Join(b.Contents, " "))
	for _, failure := range b.Failures {
		fmt.Fprintf(&text, "Incomplete: %s\n", failure)
	}
	text.WriteString("\nsys/ has what devinfo read of sysfs. A file that it only listed, or could not read, is empty.\n" +
		"To read it back: devinfo topo --sysfs-only --sysfs THIS_BUNDLE\n")
	return text.String()
}

func pack(files tree, folder string, now time.Time) ([]byte, error) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		e, content := files[name], ""
		header := &tar.Header{Name: path.Join(folder, name), Mode: 0o755, ModTime: now.Truncate(time.Second)}
		switch e.kind {
		case fs.ModeDir:
			header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
		case fs.ModeSymlink:
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.content
		default:
			header.Typeflag, header.Mode, header.Size, content = tar.TypeReg, 0o644, e.Size(), e.content
		}
		err := archive.WriteHeader(header)
		if err == nil {
			_, err = archive.Write([]byte(content))
		}
		if err != nil {
			return nil, fmt.Errorf("cannot pack %s: %w", name, err)
		}
	}
	err := errors.Join(archive.Close(), zipped.Close())
	return packed.Bytes(), err
}
