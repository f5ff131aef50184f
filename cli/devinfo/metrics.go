package devinfo

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/inventory"
)

// gauge is a family of Prometheus's metrics.
type gauge struct {
	name, help string
	series     []string // the labels of each, in their braces
	values     []int
}

var inQuotes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// set takes names and values in turn. A series that is set twice appears once, or a scrape would fail.
func (g *gauge) set(value int, labels ...string) {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+inQuotes.Replace(cmdline.Printable(pair[1]))+`"`)
	}
	series := strings.TrimSuffix("{"+strings.Join(pairs, ",")+"}", "{}")
	if !slices.Contains(g.series, series) {
		g.series, g.values = append(g.series, series), append(g.values, value)
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func writeMetrics(text *strings.Builder, h health) {
	var all []*gauge
	family := func(name, help string) *gauge {
		all = append(all, &gauge{name: "halyard_" + name, help: help})
		return all[len(all)-1]
	}
	perCard := func(name, help string, value func(*inventory.Card) int) {
		g := family("card_"+name, help)
		for _, card := range h.Cards {
			if card.Health != nil {
				g.set(value(card), "card", card.Label, "bus_id", busID(card.BusID))
			}
		}
	}
	family("healthy", "1 if the node has no problem.").set(oneIf(h.Healthy))
	family("health_timestamp_seconds", "When the node was checked.").set(int(h.Time.Unix()))
	problems := family("problem", "1 for each kind of problem and place.")
	for _, f := range h.problems() {
		for _, place := range f.Where {
			problems.set(1, "what", f.What, "where", place)
		}
	}
	cards := family("card_info", "1 for each card.")
	for _, card := range h.Cards {
		cards.set(1, "card", card.Label, "bus_id", busID(card.BusID), "vendor", card.Vendor, "name", card.Name, "uuid", card.UUID, "devices", strings.Join(card.Devices, ","))
	}
	perCard("uncorrected_errors", "Uncorrected ECC errors since the driver started.", func(c *inventory.Card) int { return c.Health.UncorrectedErrors })
	perCard("remap_pending", "1 while bad memory waits to be taken out of use.", func(c *inventory.Card) int { return oneIf(c.Health.RemapPending) })
	perCard("remap_failed", "1 if bad memory could not be taken out of use.", func(c *inventory.Card) int { return oneIf(c.Health.RemapFailed) })
	perCard("throttled", "1 while a fault lowers the clocks.", func(c *inventory.Card) int { return oneIf(c.Health.Throttled != nil) })
	perCard("link_errors", "Errors of the xGMI links.", func(c *inventory.Card) int { return c.Health.LinkErrors })
	links := family("card_nvlinks_up", "NVLinks that are up.")
	for _, card := range h.Cards {
		if card.NVML != nil {
			links.set(card.NVML.LinksUp, "card", card.Label, "bus_id", busID(card.BusID))
		}
	}
	xids := family("card_xid_events", "Xid events that the kernel's log holds.")
	for _, xid := range h.Xids {
		xids.set(xid.Count, "bus_id", busID(xid.BusID), "xid", strconv.Itoa(xid.Code))
	}
	ports := family("rdma_port_active", "1 if the port can carry traffic.")
	for _, nic := range h.NICs {
		for _, port := range nic.Ports {
			ports.set(oneIf(port.Active()), "nic", nic.Name, "port", strconv.Itoa(port.Number))
		}
	}
	for _, g := range only(all, func(g *gauge) bool { return g.series != nil }) {
		fmt.Fprintf(text, "# HELP %s %s\n# TYPE %[1]s gauge\n", g.name, g.help)
		for i, series := range g.series {
			fmt.Fprintf(text, "%s%s %d\n", g.name, series, g.values[i])
		}
	}
}
