//go:build cgo && gpu

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/verify/subprocess"
)

const probeTimeout = 15 * time.Second

// probe is one question. Its answer has the same words wherever the behaviour is the same.
type probe struct {
	name, question string
	assumed        string // the simulator's answer, with its default settings
	ask            func(*card) string
}

func allProbes() []probe {
	return slices.Concat(waitProbes(), graphProbes(), copyProbes(), attributeProbes(), vmmProbes(), multicastProbes(), misuseProbes())
}

func main() {
	serve(allProbes())
	cmdline.Main(newCommand())
}

func newCommand() *cobra.Command {
	var within time.Duration
	command := &cobra.Command{
		Use:   "devprobe",
		Short: "Ask the CUDA driver what its documents leave open, each question in a process of its own",
		Args:  cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := context.WithTimeout(command.Context(), within)
			defer stop()
			return askAll(ctx, command.OutOrStdout(), allProbes(), probeTimeout)
		},
	}
	command.Flags().DurationVar(&within, "within", 5*time.Minute, "leave the other questions unasked after this `TIME`")
	return command
}

// serve returns at once, unless this process was started for a probe.
func serve(probes []probe) {
	for _, p := range probes {
		subprocess.Serve(p.name, func(partial func(string)) string {
			c := openCard()
			answer := p.ask(c)
			partial(answer)
			if lost := call("cuStreamSynchronize", c.stream); lost != success {
				answer += "; afterwards the context gives " + lost.String()
			}
			return answer
		})
	}
	subprocess.RefuseOthers()
}

// The ways in which an answer compares with the simulator's.
const (
	same     = "same"
	differs  = "DIFFERS"
	notAsked = "not asked"
)

const unaskedPrefix = "could not be asked: "

// cannotAsk ends the probe's process.
func cannotAsk(format string, args ...any) {
	subprocess.Fatalf("\n"+unaskedPrefix+format, args...)
}

func (p probe) run(ctx context.Context, timeout time.Duration) (verdict, answer string) {
	if ctx.Err() != nil {
		return notAsked, unaskedPrefix + "the time ran out"
	}
	answer, err := subprocess.Ask[string](ctx, p.name, timeout)
	switch {
	case err == nil && answer == p.assumed:
		return same, answer
	case err == nil:
		return differs, answer
	case ctx.Err() != nil:
		return notAsked, unaskedPrefix + "the time ran out"
	case !errors.Is(err, subprocess.ErrCrashed) && !errors.Is(err, subprocess.ErrHung):
		return notAsked, unaskedPrefix + "its process " + err.Error()
	}
	if _, why, found := strings.Cut(err.Error(), unaskedPrefix); found {
		return notAsked, unaskedPrefix + strings.TrimSuffix(why, ")")
	}
	if answer != "" {
		answer += "; then "
	}
	return differs, answer + "the process " + err.Error()
}

// askAll fails only if nothing could be asked: no answer is a wrong one.
func askAll(ctx context.Context, w io.Writer, probes []probe, timeout time.Duration) error {
	names := map[string][]string{}
	for _, p := range probes {
		verdict, answer := p.run(ctx, timeout)
		names[verdict] = append(names[verdict], p.name)
		fmt.Fprintf(w, "[%s] %s: %s\n    here:      %s\n", verdict, p.name, p.question, cmdline.Printable(answer))
		if verdict != same {
			fmt.Fprintf(w, "    simulator: %s\n", p.assumed)
		}
	}
	count := func(verdict, words string) string {
		if len(names[verdict]) == 0 {
			return "0 " + words
		}
		return fmt.Sprintf("%d %s (%s)", len(names[verdict]), words, strings.Join(names[verdict], ", "))
	}
	fmt.Fprintf(w, "answers: %d as on the simulator, %s, %s\n", len(names[same]), count(differs, "different"), count(notAsked, notAsked))
	if len(names[notAsked]) == len(probes) {
		return errors.New("no question could be asked")
	}
	return nil
}
