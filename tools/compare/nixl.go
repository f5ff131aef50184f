package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/tools/compare/mpi"
)

// nixlAgent is the program of plugins/nixl/testdata, with the plugins beside it.
type nixlAgent string

// nixlSection has no rows without an agent.
func nixlSection(o options) section {
	s := section{rounds: o.rounds, table: nixlTable}
	if o.nixlAgent == "" {
		return s
	}
	for _, transport := range []string{"auto", "tcp"} {
		for _, operation := range []string{"write", "read"} {
			for _, shape := range []struct{ bytes, pieces int }{{1 << 10, 4096}, {16 << 10, 1024}, {1 << 20, 16}} {
				contenders := nixlAgent(o.nixlAgent).contenders(transport, "OPERATION="+operation, "PIECES="+strconv.Itoa(shape.pieces))
				r := newRow("nixl/"+operation+"/"+transport, workload{bytes: shape.bytes}, contenders)
				r.pieces, s.rows = shape.pieces, append(s.rows, r)
			}
		}
	}
	return s
}

// contenders has the owner look for notifications each millisecond, or all the time where
// nothing else would drive UCX.
func (a nixlAgent) contenders(transport string, workload ...string) []contender {
	const pause = "OWNER_PAUSE_US=1000"
	ucx := func(name string, env ...string) contender {
		transports := "UCX_TLS=" + strings.Replace(transport, "auto", "all", 1)
		return contender{name, true, a.timer(slices.Concat(workload, env, []string{"NIXL_BACKEND=UCX", transports}))}
	}
	all := []contender{ucx("progress thread", "NIXL_PROGRESS_THREAD=1", pause), ucx("polled")}
	if transport == "auto" {
		all = append(all, ucx("polled, no error handling", "NIXL_PARAMETER=ucx_error_handling_mode=none"))
	}
	return append(all, contender{"Halyard", false, a.timer(slices.Concat(workload, []string{"HALYARD_TRANSPORT=" + transport, pause}))})
}

func (a nixlAgent) timer(env []string) func(context.Context, workload) (float64, error) {
	return func(ctx context.Context, w workload) (float64, error) {
		cmd := mpi.Command(ctx, []string{string(a), "measure"})
		cmd.Env = slices.Concat(os.Environ(), env, []string{"NIXL_PLUGIN_DIR=" + filepath.Dir(string(a)), "HALYARD_BACKEND=", "PIECE_SIZE=" + strconv.Itoa(w.bytes)})
		cmd.Stderr = os.Stderr
		output, err := cmd.Output()
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
	}
}

func nixlTable(rows []*row) string {
	return fmt.Sprintf(`Transfers through NIXL between %d processes; every peer is a setting of its UCX backend.
Microseconds from making a request to releasing it: the median of the rounds (%d). A speed-up is
the time of the best peer over Halyard's in the same round: median (least to most).

%s`, ranks, len(rows[0].results[0]), besideBestPeer(rows))
}
