package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const samplingPause = 5 * time.Millisecond

// extraMemory returns the peak memory of a rank beyond its two buffers. Pss splits a
// shared page among those who map it, so only the ranks' sum is telling: this is its mean.
func (p program) extraMemory(ctx context.Context, w workload) (float64, error) {
	for rank := range ranks {
		if err := os.Remove(p.pidFile(rank)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	ended := make(chan error, 1)
	go func() {
		_, err := p.run(ctx, w)
		ended <- err
	}()
	for peak := 0; ; {
		select {
		case <-time.After(samplingPause):
			peak = max(peak, p.totalPss())
		case err := <-ended:
			extra := peak/ranks - 2*w.bytes
			if err == nil && extra <= 0 {
				err = errors.New("no sample of /proc/PID/smaps_rollup showed both buffers")
			}
			return float64(extra), err
		}
	}
}

// totalPss reads each rank twice and keeps the lesser. When one rank maps or unmaps
// shared pages between two reads, a single pass counts them on both.
func (p program) totalPss() (total int) {
	var first [ranks]int
	for rank := range ranks {
		first[rank] = p.pss(rank)
	}
	for rank := range ranks {
		total += min(first[rank], p.pss(rank))
	}
	return total
}

// pss returns 0 for a rank that has not begun, or has ended.
func (p program) pss(rank int) int {
	pid, _ := os.ReadFile(p.pidFile(rank))
	rollup, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/smaps_rollup")
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	number, _, _ := strings.Cut(rest, "kB")
	kibibytes, _ := strconv.Atoi(strings.TrimSpace(number))
	return kibibytes << 10
}

func (p program) pidFile(rank int) string { return filepath.Join(p.pidFolder, strconv.Itoa(rank)) }
