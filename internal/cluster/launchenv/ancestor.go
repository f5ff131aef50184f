package launchenv

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/halyard/halyard/internal/base/input"
)

// process is this one or an ancestor, as it was started.
type process struct {
	pid, name, startTime string
	arguments            []string
	environment          []string // empty for another user's
	hasTerminal          bool
}

// ancestors returns this process, its parent and so on, as far as they can be seen from here.
func ancestors() (chain []process) {
	for pid := "self"; pid != "0"; {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		// The command's name may itself hold spaces and brackets.
		open, end := strings.IndexByte(string(stat), '('), strings.LastIndexByte(string(stat), ')')
		const parentField, terminalField, startTimeField = 1, 4, 19
		fields := strings.Fields(string(stat[end+1:]))
		if err != nil || open < 0 || len(fields) <= startTimeField {
			break
		}
		p := process{pid: pid, name: string(stat[open+1 : end]), startTime: fields[startTimeField], hasTerminal: fields[terminalField] != "0", arguments: readList(pid, "cmdline")}
		for _, assignment := range readList(pid, "environ") {
			name, value, _ := strings.Cut(assignment, "=")
			p.environment = append(p.environment, name+"="+input.Clean(value))
		}
		chain, pid = append(chain, p), fields[parentField]
	}
	return chain
}

func readList(pid, file string) []string {
	content, _ := os.ReadFile(filepath.Join("/proc", pid, file)) // what cannot be read counts as empty
	return strings.FieldsFunc(string(content), func(r rune) bool { return r == 0 })
}

func (p process) startedWith(assignments []string) bool {
	return !slices.ContainsFunc(assignments, func(assignment string) bool { return !slices.Contains(p.environment, assignment) })
}

// isOneOf goes by the start of the name, to which distributions add.
func (p process) isOneOf(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(p.name, name) })
}

// isInteractiveShell is true of a shell that was given neither a script nor a command.
func (p process) isInteractiveShell() bool {
	return strings.HasSuffix(p.name, "sh") && len(p.arguments) > 0 &&
		!slices.ContainsFunc(p.arguments[1:], func(argument string) bool { return !strings.HasPrefix(argument, "-") })
}

// depthOf counts the processes up to the farthest that was started with all these
// assignments. The next one made them. One in between may be unreadable, as sudo is.
func depthOf(chain []process, assignments []string) int {
	for i, p := range slices.Backward(chain) {
		if p.startedWith(assignments) {
			return i + 1
		}
	}
	return 0
}

// launcherOf names the nearest ancestor that was not itself started with all
// these assignments. That is the launcher, whatever wrapper scripts stand between.
// It returns "" if the launcher cannot be seen from here, as in a container.
func launcherOf(chain []process, assignments []string) string {
	namespace, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return ""
	}
	for _, p := range chain {
		// Process 1 adopts the orphans of every job, so it tells none apart.
		if p.pid != "self" && p.pid != "1" && !p.startedWith(assignments) {
			return fmt.Sprintf("process %s of %s, started at tick %s", p.pid, namespace, p.startTime)
		}
	}
	return ""
}
