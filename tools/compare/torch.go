package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// torchSection has no rows without a Python.
func torchSection(o options) (s section, stop func()) {
	s = section{rounds: o.rounds, table: torchTable}
	if o.python == "" {
		return s, func() {}
	}
	gloo := &torchJob{options: o, backend: "gloo", transport: "tcp"}
	shm, tcp := &torchJob{options: o, backend: "halyard", transport: "auto"}, &torchJob{options: o, backend: "halyard", transport: "tcp"}
	add := func(name, operation string, ours *torchJob, sizes ...int) {
		contenders := []contender{{"Gloo", true, gloo.timer(operation)}, {"Halyard", false, ours.timer(operation)}}
		for _, size := range sizes {
			s.rows = append(s.rows, newRow("torch/"+name, workload{bytes: size}, contenders))
		}
	}
	add("all_reduce", "all_reduce", shm, 8, 4<<10, 1<<20, 64<<20)
	for _, operation := range []string{"all_gather", "reduce_scatter", "alltoall", "broadcast"} {
		add(operation, operation, shm, 1<<20)
	}
	add("send_recv", "send_recv", shm, 8, 1<<20)
	add("ddp", "ddp", shm, 64<<20)
	add("all_reduce/tcp", "all_reduce", tcp, 1<<20, 64<<20)
	return s, func() {
		for _, job := range []*torchJob{gloo, shm, tcp} {
			job.stop()
		}
	}
}

// torchJob is the ranks of timer/torch_rank.py on one backend. PyTorch takes seconds to
// import, so they start at their first use and then sleep between measurements.
type torchJob struct {
	options
	backend, transport string
	ranks              []torchRank
}

type torchRank struct {
	process  *exec.Cmd
	requests io.Writer
	answers  io.Reader
}

func (j *torchJob) start() error {
	script, err := timers.ReadFile("timer/torch_rank.py")
	if err != nil {
		return err
	}
	store := filepath.Join(j.scratch, j.backend+"-"+j.transport)
	for rank := range ranks {
		cmd := exec.Command(j.python, "-c", string(script), j.backend, store, strconv.Itoa(rank))
		cmd.Env = append(os.Environ(), "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo", "HALYARD_BACKEND=host", "HALYARD_TRANSPORT="+j.transport)
		cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		requests, requestsErr := cmd.StdinPipe()
		answers, answersErr := cmd.StdoutPipe()
		if err := errors.Join(requestsErr, answersErr); err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		j.ranks = append(j.ranks, torchRank{cmd, requests, bufio.NewReader(answers)})
	}
	return nil
}

// timer gives the time of the slower rank.
func (j *torchJob) timer(operation string) func(context.Context, workload) (float64, error) {
	return func(ctx context.Context, w workload) (float64, error) {
		if j.ranks == nil {
			if err := j.start(); err != nil {
				return 0, err
			}
		}
		defer context.AfterFunc(ctx, j.kill)()
		for rank, r := range j.ranks {
			if _, err := fmt.Fprintln(r.requests, operation, w.bytes); err != nil {
				return 0, fmt.Errorf("rank %d has ended: %w", rank, err)
			}
		}
		times := make([]float64, len(j.ranks))
		for rank, r := range j.ranks {
			if _, err := fmt.Fscanln(r.answers, &times[rank]); err != nil {
				return 0, fmt.Errorf("rank %d printed no result: %w", rank, errors.Join(err, ctx.Err()))
			}
		}
		return slices.Max(times), nil
	}
}

func (j *torchJob) kill() {
	for _, r := range j.ranks {
		_ = r.process.Process.Kill() // it may have ended
	}
}

func (j *torchJob) stop() {
	j.kill()
	for _, r := range j.ranks {
		_ = r.process.Wait() // it was killed
	}
}

func torchTable(rows []*row) string {
	return fmt.Sprintf(`torch.distributed on float32 in ordinary memory, between %d unpinned ranks of one thread. The size
is that of a rank's larger tensor, or of DDP's gradients. Microseconds a call, a round trip or a
training step: the slower rank's median, and the median of the rounds (%d). A speed-up is Gloo's
time over Halyard's in the same round: median (least to most).

%s`, ranks, len(rows[0].results[0]), markdown(ratioLines(rows)))
}
