package launcher

import (
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// torchrunLeader takes the port after MASTER_PORT, which torchrun's own agent holds.
func torchrunLeader() (host string, port int) {
	if held, err := strconv.Atoi(os.Getenv("MASTER_PORT")); err == nil && held > 0 && held < math.MaxUint16 {
		port = held + 1
	}
	return os.Getenv("MASTER_ADDR"), port
}

var hostRange = regexp.MustCompile(`\[([^-,\]]*)[^\]]*\]`)

// slurmLeader returns the first host of a list like "gpu[03-05,9],login". The first task runs there.
func slurmLeader() (host string, port int) {
	host, _, _ = strings.Cut(hostRange.ReplaceAllString(os.Getenv("SLURM_STEP_NODELIST"), "$1"), ",")
	return host, 0
}
