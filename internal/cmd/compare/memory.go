package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/halyard/halyard/internal/prose"
)

const samplingPause = 5 * time.Millisecond

// extraMemory returns the peak memory of a rank beyond its two buffers. Pss splits a
// shared page among those who map it, so only the ranks' sum is telling: this is its mean.
func (c contender) extraMemory(ctx context.Context, w workload) (int, error) {
	for rank := range ranks {
		if err := os.Remove(c.pidFile(rank)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	ended := make(chan error, 1)
	go func() {
		_, err := c.run(ctx, w)
		ended <- err
	}()
	for peak := 0; ; {
		select {
		case <-time.After(samplingPause):
			peak = max(peak, c.totalPss())
		case err := <-ended:
			extra := peak/ranks - 2*w.bytes
			if err == nil && extra <= 0 {
				err = fmt.Errorf("%s at %s: no sample of /proc/PID/smaps_rollup showed both buffers", c.name, prose.Size(w.bytes))
			}
			return extra, err
		}
	}
}

// totalPss reads each rank twice and keeps the lesser. When one rank maps or unmaps
// shared pages between two reads, a single pass counts them on both.
func (c contender) totalPss() (total int) {
	var first [ranks]int
	for rank := range ranks {
		first[rank] = c.pss(rank)
	}
	for rank := range ranks {
		total += min(first[rank], c.pss(rank))
	}
	return total
}

// pss returns 0 for a rank that has not begun, or has ended.
func (c contender) pss(rank int) int {
	pid, _ := os.ReadFile(c.pidFile(rank))
	rollup, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/smaps_rollup")
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	number, _, _ := strings.Cut(rest, "kB")
	kibibytes, _ := strconv.Atoi(strings.TrimSpace(number))
	return kibibytes << 10
}

func (c contender) pidFile(rank int) string { return filepath.Join(c.pidFolder, strconv.Itoa(rank)) }
