package launchenv

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/internal/base/input"
)

const (
	nodeListVariable = "SLURM_STEP_NODELIST"
	hostFileVariable = "SLURM_HOSTFILE"
	// hostFileLimit is how far into a host file its first entry may lie, in bytes.
	hostFileLimit = 1 << 20
)

// slurmLocalSize reads a list like "4" for one node or "2(x3),1" for several. The first entry tells them apart.
func slurmLocalSize() int {
	first, _, _ := strings.Cut(strings.ReplaceAll(Getenv("SLURM_STEP_TASKS_PER_NODE"), "(", ","), ",")
	tasks, _ := strconv.Atoi(first) // 0 is unknown
	return tasks
}

const slurmShellHint = "in the shell of srun --pty, nothing starts the other ranks; use srun or halyard run there"

// hasSlurmTerminal is true of task 0 of "srun --pty". A step that is started from its shell inherits the variable, but not the terminal.
func (c claim) hasSlurmTerminal(chain []process) bool {
	return c.launcher == slurm && c.rank == 0 && Getenv("SLURM_PTY_PORT") != "" && c.depth > 0 && (!c.fromDaemon(chain) || chain[c.depth-1].hasTerminal)
}

// maybeInSlurmShell is for a shell that the parents do not show, as from within a container.
func (c claim) maybeInSlurmShell(chain []process) bool {
	return c.hasSlurmTerminal(chain) && (c.depth > 1 || !c.fromDaemon(chain))
}

// inSlurmShell is true of a program that was typed into "srun --pty bash". Only one task has that shell.
func (c claim) inSlurmShell(chain []process) bool {
	return c.hasSlurmTerminal(chain) && c.depth > 1 && slices.ContainsFunc(chain[1:c.depth], process.isInteractiveShell)
}

// slurmLeader finds task 0. It is on the first node, unless a host file or a list of nodes has placed the tasks.
func slurmLeader(rank int) Leader {
	leader, nodeVariable := Leader{Host: firstHost(Getenv(nodeListVariable)), Variable: nodeListVariable}, "SLURM_NODEID"
	want := "0"
	if strings.HasPrefix(Getenv("SLURM_DISTRIBUTION"), "arbitrary") && Getenv(hostFileVariable) != "" {
		leader = Leader{Host: firstInHostFile(Getenv(hostFileVariable)), Variable: hostFileVariable}
		if leader.Host == "" {
			leader.Doubt = "no host can be read from " + quoted(hostFileVariable)
			return leader
		}
		nodeVariable, want = "SLURMD_NODENAME", leader.Host
	}
	if got := Getenv(nodeVariable); rank == 0 && got != "" && !strings.EqualFold(got, want) {
		return Leader{Variable: leader.Variable, Doubt: fmt.Sprintf("rank 0 has %s, so it is not on the first node of %s", quoted(nodeVariable), quoted(leader.Variable))}
	}
	return leader
}

var hostRange = regexp.MustCompile(`\[([^-,\]]*)[^\]]*\]`)

// firstHost reads a list like "gpu[03-05,9],login", or a host file's "gpu03*4".
func firstHost(list string) string {
	hosts := input.List(hostRange.ReplaceAllString(list, "$1"))
	if len(hosts) == 0 {
		return ""
	}
	host, _, _ := strings.Cut(hosts[0], "*")
	return host
}

func firstInHostFile(path string) string {
	// A pipe, as from <(...), is srun's alone, and reading it might never end.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewScanner(io.LimitReader(file, hostFileLimit))
	for lines.Buffer(nil, hostFileLimit); lines.Scan(); {
		entries, _, _ := strings.Cut(lines.Text(), "#")
		if host := firstHost(entries); host != "" {
			return host
		}
	}
	return ""
}
