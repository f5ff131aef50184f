package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/tools/compare/mpi"
)

// perftestPort is free, since the network namespace is our own.
const perftestPort = 20000

var perftestListens = regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A`, perftestPort))

// perftest is the path of ucx_perftest.
type perftest string

// on returns one of its tests on those transports.
func (p perftest) on(transports, test string, flags ...string) contender {
	name := strings.Join(append([]string{"UCX", transports}, flags...), " ")
	return contender{name, true, func(ctx context.Context, w workload) (float64, error) {
		return p.run(ctx, transports, append([]string{
			"-t", test, "-s", strconv.Itoa(w.bytes), "-w", strconv.Itoa(w.warmups), "-n", strconv.Itoa(w.iterations),
		}, flags...))
	}}
}

// run pins the client, which begins each transfer, to the core of our rank 0.
func (p perftest) run(ctx context.Context, transports string, flags []string) (float64, error) {
	line := func(core string, host ...string) []string {
		return slices.Concat([]string{
			"env", "LC_ALL=C", "UCX_TLS=" + transports, "UCX_NET_DEVICES=lo", "UCX_WARN_UNUSED_ENV_VARS=n",
			"taskset", "-c", core, string(p), "-c", core, "-p", strconv.Itoa(perftestPort), "-f", "-v",
		}, flags, host)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var said bytes.Buffer
	server, served := mpi.Command(ctx, line("1")), make(chan error, 1)
	server.Stdout, server.Stderr = &said, &said
	go func() {
		err := server.Run()
		served <- err
		if err != nil {
			stop()
		}
	}()
	var output []byte
	err := wait.Poll(ctx, func() (bool, error) {
		sockets, err := os.ReadFile("/proc/net/tcp")
		return perftestListens.Match(sockets), err
	})
	if err == nil {
		output, err = mpi.Command(ctx, line("0", "127.0.0.1")).CombinedOutput()
	}
	if err != nil {
		stop()
	}
	err = errors.Join(err, <-served)
	if err != nil {
		return 0, fmt.Errorf("%w; the server said %q, and the client %q", err, &said, output)
	}
	return parsePerftest(string(output))
}

// parsePerftest returns the overall microseconds of an operation. That column has only
// three decimals, so a short time is taken from the rate of messages.
func parsePerftest(output string) (float64, error) {
	const overallLatency, overallRate = 3, 7
	for line := range strings.Lines(output) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		if len(fields) <= overallRate {
			continue
		}
		latency, latencyErr := strconv.ParseFloat(fields[overallLatency], 64)
		rate, rateErr := strconv.ParseFloat(fields[overallRate], 64)
		switch {
		case latencyErr != nil || rateErr != nil || rate <= 0:
		case latency < 1:
			return 1e6 / rate, nil
		default:
			return latency, nil
		}
	}
	return 0, fmt.Errorf("it printed no result: %q", output)
}
