package devinfo

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/halyard/halyard/internal/cmdline"
	"github.com/halyard/halyard/internal/prose"
)

func printTables(w io.Writer, m machine) error {
	devices := table{{"DEVICE", "NAME", "MEMORY", "BUS ID", "UUID"}}
	abilities := table{{"DEVICE", "CAPABILITIES"}}
	libraries := table{{"COLLECTIVES", "BACKEND", "VERSION", "CAPABILITIES"}}
	var off gaps
	for _, b := range m.Backends {
		off.add(b.Name, "backend", b.Reason)
		for _, a := range b.Devices {
			label := fmt.Sprintf("%s:%d", b.Name, a.Index)
			busID, _ := a.BusID.MarshalText() // it cannot fail
			devices = append(devices, []string{label, a.Name, prose.Size(a.Memory), string(busID), a.UUID})
			off.add(label, "device", a.Reason)
			abilities = append(abilities, []string{label, off.sift(label, a.Capabilities)})
		}
	}
	for _, l := range m.Libraries {
		off.add(l.Name, "collectives", l.Reason)
		if l.Available {
			libraries = append(libraries, []string{l.Name, l.Backend, l.Version, off.sift(l.Name+" collectives", l.Capabilities)})
		}
	}
	var texts []string
	for _, t := range []table{devices, abilities, libraries, off.table()} {
		if len(t) > 1 {
			texts = append(texts, t.String())
		}
	}
	_, err := io.WriteString(w, strings.Join(texts, "\n"))
	return err
}

// table is a row of headings, and the rows under it.
type table [][]string

func (t table) String() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range t {
		var cells []string
		for _, cell := range row {
			cells = append(cells, cmp.Or(cmdline.Printable(cell), "-"))
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // a strings.Builder takes everything
	return text.String()
}

// gaps lists what is off. Devices that lack one thing for one reason share an entry.
type gaps []gap

type gap struct {
	what, why string
	where     []string
}

// add notes a gap, unless there is no reason to.
func (g *gaps) add(where, what, why string) {
	if i := slices.IndexFunc(*g, func(known gap) bool { return known.what == what && known.why == why }); i >= 0 {
		(*g)[i].where = append((*g)[i].where, where)
	} else if why != "" {
		*g = append(*g, gap{what, why, []string{where}})
	}
}

// sift notes the capabilities that are off, and returns the names of the others.
func (g *gaps) sift(where string, all capabilities) string {
	var on []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if all[name].Supported {
			on = append(on, string(name))
		} else {
			g.add(where, string(name), all[name].Reason)
		}
	}
	return strings.Join(on, " ")
}

func (g *gaps) table() table {
	t := table{{"OFF", "WHERE", "REASON"}}
	for _, entry := range *g {
		t = append(t, []string{entry.what, strings.Join(entry.where, ","), entry.why})
	}
	return t
}
