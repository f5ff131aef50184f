package devinfo

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/inventory"
	"github.com/halyard/halyard/topo"
)

// health is what devinfo health shows, and the schema of its JSON.
type health struct {
	Schema int `json:"schema"`
	inventory.Stamp
	Healthy  bool                `json:"healthy"`
	Cards    []*inventory.Card   `json:"cards"`
	NICs     []topo.NIC          `json:"nics"`
	Xids     []inventory.Xid     `json:"xids,omitempty"`
	Findings []inventory.Finding `json:"findings"`
}

func newHealthCommand() *cobra.Command {
	var (
		scope              scope
		asJSON, prometheus bool
		output             string
	)
	command := &cobra.Command{
		Use:   "health",
		Short: "Check the cards and NICs, and exit with 1 if the node has a problem",
		Long: `Look for uncorrected ECC errors, bad memory, throttling, Xid events, missing cards, and
links that are down, narrow or slow. It makes no context on a GPU, so jobs may be running.`,
		Example: `  devinfo health
  devinfo health --ignore mlx5_3,throttle
  devinfo health --prometheus --output /var/lib/node_exporter/halyard.prom`,
		Args: cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if asJSON && prometheus {
				return cmdline.Usage("give either --json or --prometheus")
			}
			m, err := scope.collect(command, inventory.ListsOnly)
			if err != nil {
				return err
			}
			h := newHealth(m)
			var text strings.Builder
			switch {
			case asJSON:
				err = cmdline.PrintJSON(&text, h)
			case prometheus:
				writeMetrics(&text, h)
			case output == cmdline.StandardOutput:
				err = printHealth(newPage(command.OutOrStdout()), h, m)
			default:
				err = printHealth(newPage(&text), h, m)
			}
			return errors.Join(err, cmdline.WriteOutput(command.OutOrStdout(), output, text.String()), h.failure())
		},
	}
	flags := command.Flags()
	flags.BoolVar(&asJSON, "json", false, "print JSON instead of tables")
	flags.BoolVar(&prometheus, "prometheus", false, "print metrics in Prometheus's text format")
	flags.Var(cmdline.NewFlag(&output, "FILE", cmdline.StandardOutput, cmdline.Path), "output", "replace this file, atomically")
	scope.declare(command)
	scope.declareIgnore(command)
	return command
}

// newHealth does not hold this process's own limits against the node, unless they keep it from checking the cards.
func newHealth(m *inventory.Machine) health {
	h := health{Schema: 1, Stamp: m.Stamp, Cards: m.Cards, NICs: m.NICs, Xids: m.Xids, Findings: []inventory.Finding{}}
	for _, f := range m.Findings {
		if f.Problem || f.Notable || f.What == inventory.XidSubject {
			f.Problem = f.Problem && (!f.Process || f.What == inventory.Details)
			h.Findings = append(h.Findings, f)
		}
	}
	h.Healthy = len(h.problems()) == 0
	return h
}

func (h health) problems() []inventory.Finding {
	return only(h.Findings, func(f inventory.Finding) bool { return f.Problem })
}

// failure is one line, fit for the reason for which a node is drained.
func (h health) failure() error {
	var kinds []string
	places := map[string][]string{}
	for _, f := range h.problems() {
		if places[f.What] == nil {
			kinds = append(kinds, f.What)
		}
		places[f.What] = append(places[f.What], only(f.Where, func(place string) bool { return !slices.Contains(places[f.What], place) })...)
	}
	if kinds == nil {
		return nil
	}
	for i, kind := range kinds {
		kinds[i] = fmt.Sprintf("%s (%s)", kind, format.Names(places[kind]))
	}
	return fmt.Errorf("unhealthy: %s", strings.Join(kinds, ", "))
}

func printHealth(p *page, h health, m *inventory.Machine) error {
	p.addText(heading(h.Stamp), strings.TrimSpace(verdict(h.problems())+" "+noAccelerator(m)))
	addFindings(p, h.problems(), "")
	var rows [][]string
	for _, card := range h.Cards {
		cells := []string{"not read", "", "", "", ""}
		if state := card.Health; state != nil {
			cells = []string{strconv.Itoa(state.UncorrectedErrors), badMemory(state), strings.Join(state.Throttled, ", "), "", ""}
		}
		cells[3] = card.Link.String()
		if card.NVML != nil {
			cells[4] = nvLinks(card.NVML)
		}
		for _, label := range card.Labels() {
			rows = append(rows, append([]string{label, card.Name}, cells...))
		}
	}
	t := newTable("DEVICE", "NAME", "ECC ERRORS", "BAD MEMORY", "THROTTLED BY", "PCIE", "NVLINKS")
	t.addMerged(rows)
	t.dropEmptyColumns()
	p.addTable(t)
	p.addTable(nicStates(h.NICs))
	addFindings(p, only(h.Findings, func(f inventory.Finding) bool { return !f.Problem }), noteHeading)
	return p.print()
}

func badMemory(h *topo.Health) string {
	switch {
	case h.RemapFailed:
		return "remap failed"
	case h.RemapPending:
		return "remap pending"
	default:
		return "none"
	}
}
