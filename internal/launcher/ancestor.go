package launcher

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// ancestorWithout names the nearest ancestor that was not itself started with all
// these assignments. That is the launcher, whatever wrapper scripts stand between.
// It returns "" if the launcher cannot be seen from here, as in a container.
func ancestorWithout(assignments []string) string {
	namespace, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return ""
	}
	// Process 1 adopts the orphans of every job, so it tells none apart.
	for pid := fmt.Sprint(os.Getppid()); pid != "0" && pid != "1"; {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		if err != nil {
			return ""
		}
		// The fields after the command's name, which may itself hold spaces and brackets.
		const parentField, startTimeField = 1, 19
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) <= startTimeField {
			return ""
		}
		if !startedWith(pid, assignments) {
			return fmt.Sprintf("process %s of %s, started at tick %s", pid, namespace, fields[startTimeField])
		}
		pid = fields[parentField]
	}
	return ""
}

func startedWith(pid string, assignments []string) bool {
	environ, _ := os.ReadFile("/proc/" + pid + "/environ") // another user's daemon is unreadable, and a launcher
	variables := strings.Split(string(environ), "\x00")
	return !slices.ContainsFunc(assignments, func(assignment string) bool { return !slices.Contains(variables, assignment) })
}
