package sys

import (
	"os"
	"strings"
)

// BootID names this run of the kernel. It is "" in a sandbox that hides it.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
