//go:build cgo && gpu

package main

import (
	"github.com/spf13/cobra"

	_ "github.com/halyard/halyard" // every backend
	"github.com/halyard/halyard/internal/cli/cmdline"
)

func main() { cmdline.Main(newCommand()) }

func newCommand() *cobra.Command {
	command := &cobra.Command{Use: "devbench", Short: "Measure the device layer on a backend's first device"}
	command.AddCommand(newOverheadCommand(), newCollectiveCommand(), newCopyCommand())
	return command
}
