package devinfo

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/inventory"
)

func newLabelsCommand() *cobra.Command {
	var (
		scope             scope
		output, namespace string
		lifetime          time.Duration
	)
	command := &cobra.Command{
		Use:   "labels",
		Short: "Write Kubernetes labels for node-feature-discovery",
		Long: `Write this machine's cards, capabilities, collective libraries, RDMA NICs and problems
as a feature file for the local source of node-feature-discovery.`,
		Example: `  devinfo labels
  devinfo labels --expire 15m --output /etc/kubernetes/node-feature-discovery/features.d/halyard`,
		Args: cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			m, err := scope.collect(command, inventory.Everything)
			if err != nil {
				return err
			}
			var text strings.Builder
			if lifetime > 0 {
				fmt.Fprintf(&text, "# +expiry-time=%s\n", time.Now().Add(lifetime).UTC().Format(time.RFC3339))
			}
			all := features(m, readLabels(output, namespace))
			for _, name := range slices.Sorted(maps.Keys(all)) {
				fmt.Fprintf(&text, "%s/%s=%s\n", namespace, name, all[name])
			}
			return cmdline.WriteOutput(command.OutOrStdout(), output, text.String())
		},
	}
	flags := command.Flags()
	flags.Var(cmdline.NewFlag(&output, "FILE", cmdline.StandardOutput, cmdline.Path), "output", "replace this file, atomically")
	flags.Var(cmdline.NewFlag(&namespace, "NAME", "halyard.feature.node.kubernetes.io", parseNamespace), "namespace", "the labels' prefix")
	flags.Var(cmdline.NewFlag(&lifetime, "TIME", "", parseTimeout), "expire", "let the labels lapse after this long")
	scope.declare(command)
	scope.declareIgnore(command)
	return command
}

// readLabels returns the labels of an earlier output, if that is a file.
func readLabels(path, namespace string) labels {
	const longest = 1 << 20
	found := labels{}
	if status, err := os.Stat(path); path == cmdline.StandardOutput || err != nil || !status.Mode().IsRegular() || status.Size() > longest {
		return found
	}
	text, _ := os.ReadFile(path) // without it, a busy GPU has the labels that it advertises
	for line := range strings.Lines(string(text)) {
		label, ours := strings.CutPrefix(input.Clean(line), namespace+"/")
		if name, value, _ := strings.Cut(label, "="); ours {
			found[name] = value
		}
	}
	return found
}

var (
	dnsName          = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	reservedDomain   = regexp.MustCompile(`(^|\.)kubernetes\.io$`)
	permittedDomains = regexp.MustCompile(`(^|\.)(feature|profile)\.node\.kubernetes\.io$`)
)

func parseNamespace(text string) (string, error) {
	switch {
	case len(text) > 253 || !dnsName.MatchString(text):
		return "", errors.New("want a DNS name in lower case, such as gpu.example.com")
	case reservedDomain.MatchString(text) && !permittedDomains.MatchString(text):
		return "", errors.New("of kubernetes.io, node-feature-discovery takes only feature.node.kubernetes.io, profile.node.kubernetes.io and their subdomains")
	default:
		return text, nil
	}
}
