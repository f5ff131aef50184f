package devinfo

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/halyard/halyard/internal/prose"
)

func printTables(w io.Writer, m machine) error {
	devices := table{{"DEVICE", "NAME", "MEMORY", "BUS ID", "UUID"}}
	abilities := table{{"DEVICE", "DRIVER", "CAPABILITIES"}}
	libraries := table{{"COLLECTIVES", "BACKEND", "VERSION", "CAPABILITIES"}}
	var off facts
	for _, b := range m.Backends {
		off.addGap(place{b.Name, whole}, "backend", b.Reason)
		var on facts
		for _, a := range b.Devices {
			at := place{b.Name, a.Index}
			busID, _ := a.BusID.MarshalText() // it cannot fail
			devices = append(devices, []string{places{at}.String(), a.Name, prose.Size(a.Memory), string(busID), a.UUID})
			off.addGap(at, "device", a.Reason)
			on.add(at, a.DriverVersion, off.sift(at, a.Capabilities))
		}
		for _, f := range on {
			abilities = append(abilities, []string{f.where.String(), f.subject, f.text})
		}
	}
	for _, l := range m.Libraries {
		off.addGap(place{l.Name, whole}, "collectives", l.Reason)
		if l.Available {
			libraries = append(libraries, []string{l.Name, l.Backend, l.Version, off.sift(place{l.Name + " collectives", whole}, l.Capabilities)})
		}
	}
	gaps := table{{"OFF", "WHERE", "REASON"}}
	for _, f := range off {
		gaps = append(gaps, []string{f.subject, f.where.String(), f.text})
	}
	var texts []string
	for _, t := range []table{devices, abilities, libraries, gaps} {
		if len(t) > 1 {
			texts = append(texts, t.String())
		}
	}
	_, err := io.WriteString(w, strings.Join(texts, "\n"))
	return err
}

// facts says each thing once, with all the places where it holds.
type facts []fact

type fact struct {
	subject, text string
	where         places
}

func (f *facts) add(at place, subject, text string) {
	if i := slices.IndexFunc(*f, func(known fact) bool { return known.subject == subject && known.text == text }); i >= 0 {
		(*f)[i].where = append((*f)[i].where, at)
	} else {
		*f = append(*f, fact{subject, text, places{at}})
	}
}

// addGap notes that something is off, unless there is no reason to.
func (f *facts) addGap(at place, what, why string) {
	if why != "" {
		f.add(at, what, why)
	}
}

// sift notes the capabilities that are off, and returns the names of the others.
func (f *facts) sift(at place, all capabilities) string {
	var on []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if all[name].Supported {
			on = append(on, string(name))
		} else {
			f.addGap(at, string(name), all[name].Reason)
		}
	}
	return strings.Join(on, " ")
}

// place is a device, or a backend or library as a whole.
type place struct {
	name  string
	index int
}

const whole = -1

type places []place

// String joins neighbours, as in "cuda:0-3,6, host:0".
func (p places) String() string {
	var text strings.Builder
	follows := func(i int) bool { return 0 < i && i < len(p) && p[i] == place{p[i-1].name, p[i-1].index + 1} }
	for i, at := range p {
		switch {
		case follows(i) && follows(i+1):
		case follows(i):
			fmt.Fprintf(&text, "-%d", at.index)
		case i > 0 && at.name == p[i-1].name:
			fmt.Fprintf(&text, ",%d", at.index)
		case at.index == whole:
			fmt.Fprintf(&text, ", %s", at.name)
		default:
			fmt.Fprintf(&text, ", %s:%d", at.name, at.index)
		}
	}
	return strings.TrimPrefix(text.String(), ", ")
}
