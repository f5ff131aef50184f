package main

import (
	"os"
	"path/filepath"
	"strconv"
)

// kvPieces is the longest transfer that a KV cache is expected to need.
const kvPieces = 100_000

func transferSection(o options) (section, error) {
	self, err := os.Executable()
	if err != nil {
		return section{}, err
	}
	s := section{rounds: o.rounds, table: transferTable}
	add := func(op, transport string, w workload, peers ...contender) *row {
		ours := o.halyardBench(ranks, "Halyard", op, "--transport", transport, "--pieces", strconv.Itoa(kvPieces))
		s.rows = append(s.rows, newRow(op+"/"+transport, w, append(peers, ours.timed())))
		return s.rows[len(s.rows)-1]
	}
	plain := func(way string) contender {
		return o.underHalyardRun(ranks, "plain "+way, true, func(w workload) []string {
			return append([]string{self, plainCommand, way}, w.arguments()...)
		}).timed()
	}
	ucx := perftest(filepath.Join(o.openMPI, "bin", "ucx_perftest"))
	// UCX_TLS=posix copies a put directly but emulates a get; with cma each is a system call.
	// Its gets go one at a time unless it is given a window, and ours have one of 32.
	add("put", "shm", workload{1 << 20, 200, 4000}, ucx.on("posix", "ucp_put_bw"), ucx.on("posix,cma", "ucp_put_bw"))
	add("get", "shm", workload{1 << 20, 100, 1500},
		ucx.on("posix", "ucp_get", "-O", "32"), ucx.on("posix,cma", "ucp_get"), ucx.on("posix,cma", "ucp_get", "-O", "32"))
	add("put_signal", "shm", workload{8, 10_000, 500_000}, ucx.on("posix", "ucp_put_lat"))
	add("write_signal", "shm", workload{8, 10_000, 500_000}, ucx.on("posix", "ucp_put_lat"))
	add("tag", "shm", workload{8, 10_000, 500_000}, ucx.on("posix", "tag_lat"), ucx.on("posix,cma", "tag_lat"))
	add("kv", "shm", workload{1 << 10, 2, 10}, plain("copy")).pieces = kvPieces
	add("put", "tcp", workload{1 << 20, 100, 1000}, ucx.on("tcp", "ucp_put_bw"))
	add("get", "tcp", workload{1 << 20, 50, 400}, ucx.on("tcp", "ucp_get"), ucx.on("tcp", "ucp_get", "-O", "32"))
	add("put_signal", "tcp", workload{8, 2000, 20_000}, ucx.on("tcp", "ucp_put_lat"))
	add("tag", "tcp", workload{8, 2000, 20_000}, ucx.on("tcp", "tag_lat"))
	add("kv", "tcp", workload{1 << 10, 2, 10}, plain("stream")).pieces = kvPieces
	for _, transport := range []string{"shm", "tcp"} {
		kv := func(pieces int) program {
			return o.halyardBench(ranks, "Halyard", "kv", "--transport", transport, "--pieces", strconv.Itoa(pieces))
		}
		r := newRow("kv/tenfold/"+transport, workload{1 << 10, 1, 2}, []contender{kv(kvPieces).tenTimes(workload{1 << 10, 2, 10}), kv(10 * kvPieces).timed()})
		r.pieces, s.rows = 10*kvPieces, append(s.rows, r)
	}
	return s, nil
}
