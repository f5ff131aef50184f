package halyard_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil/simleak"
	"github.com/halyard/halyard/p2p"
)

const roleVariable = "HALYARD_TEST_ROLE"

// role is what a process does in a job that changes its membership.
type role struct {
	// ID stays with the process. It is the first rank of one that does not join.
	ID        int
	Transport p2p.Transport
	// Script has "shrink", "grow", "pause" and "settle", which shrinks until an all-reduce succeeds.
	Script []string
	GrowTo int
	// At counts the steps that the process logs, from 1. It then pauses, or else is killed:
	// after Delay, or at its next step if that is sooner.
	At    int
	Pause bool
	Delay time.Duration
}

// report is the last line of a process that has leaked nothing.
type report struct {
	// History has the result of each change of membership, and Error that which ended the script.
	History []string
	Error   string
	Blamed  int
	Lost    bool // the error is ErrPeerLost
	// Members are the IDs that the last all-reduce gave.
	Members   []int
	LocalRank int
	Blocked   int // threads in a blocking set-up
	Steps     []string
}

// member is a process that plays a role.
type member struct {
	role
	report
	admitted atomic.Bool
	resumed  chan os.Signal
	ids      []int // by rank, as PreviousRank tells them; -1 for those that have joined
}

func (m *member) takeStep(step string) {
	m.Steps = append(m.Steps, step)
	m.admitted.Store(m.admitted.Load() || step == "admitted")
	die := func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL); time.Sleep(time.Hour) }
	switch {
	case m.At == 0 || len(m.Steps) < m.At:
	case m.Pause && len(m.Steps) == m.At:
		m.pause()
	case m.Pause:
	case m.Delay > 0 && len(m.Steps) == m.At:
		time.AfterFunc(m.Delay, die)
	default:
		die()
	}
}

func (m *member) pause() {
	fmt.Println("paused")
	<-m.resumed
}

// program lets a program use the checks that are written for tests.
type program struct{ testing.TB }

func (program) Helper()      {}
func (program) Name() string { return "program" }
func (program) FailNow()     { os.Exit(1) }

func (program) Errorf(format string, args ...any) {
	fmt.Printf(format, args...)
	_ = pprof.Lookup("goroutine").WriteTo(os.Stdout, 1) // the test fails anyway
	os.Exit(1)
}

func playRole(ctx context.Context) error {
	m := &member{resumed: make(chan os.Signal, 1)}
	if err := json.Unmarshal([]byte(os.Getenv(roleVariable)), &m.role); err != nil {
		return err
	}
	signal.Notify(m.resumed, syscall.SIGUSR1)
	// This tells a newcomer that the job has ended, and must not disturb one that was admitted.
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGUSR2)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for range ended {
			if !m.admitted.Load() {
				cancel()
			}
		}
	}()

	baseline := simleak.Take(program{}, slices.DeleteFunc([]string{os.Getenv("HALYARD_BACKEND")}, func(name string) bool { return name == "host" })...)
	fmt.Println("started")
	err := m.play(ctx)
	if err != nil {
		m.Error, m.Lost, m.Blamed = err.Error(), errors.Is(err, errs.ErrPeerLost), -1
	}
	if blame, ok := errors.AsType[*errs.RankError](err); ok {
		m.Blamed = blame.Rank
	}
	m.Blocked = baseline.Require(program{})
	return json.NewEncoder(os.Stdout).Encode(m.report)
}

func (m *member) play(ctx context.Context) (err error) {
	rank, err := halyard.Init(ctx, halyard.Options{Transport: m.Transport, Logger: slog.New(onStep(m.takeStep))})
	if err != nil {
		if m.admitted.Load() {
			m.record(nil, err)
		}
		return err
	}
	defer func() {
		if err := rank.Close(); err != nil {
			program{}.Errorf("closing: %v", err)
		}
	}()
	for id := range rank.Job.Size() {
		if rank.Job.Epoch() > 1 {
			id = -1 // a newcomer has missed the earlier changes
		}
		m.ids = append(m.ids, id)
	}
	if m.admitted.Load() {
		m.record(rank, nil)
	}
	for _, action := range m.Script {
		switch action {
		case "pause":
			m.pause()
		case "grow":
			m.record(rank, rank.Grow(ctx, m.GrowTo)) // the job goes on after a failure
		case "shrink":
			err = m.shrink(ctx, rank)
		case "settle":
			err = m.settle(ctx, rank)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *member) shrink(ctx context.Context, rank *halyard.Rank) error {
	err := rank.Shrink(ctx)
	m.record(rank, err)
	return err
}

func (m *member) record(rank *halyard.Rank, err error) {
	if err != nil {
		_, cause, _ := strings.Cut(err.Error(), "rank ") // without the names of the calls
		m.History = append(m.History, "failed: rank "+cause)
		return
	}
	ids := slices.Repeat([]int{-1}, rank.Job.Size())
	for i := range ids {
		if previous := rank.Job.PreviousRank(i); previous >= 0 {
			ids[i] = m.ids[previous]
		}
	}
	m.ids, m.History = ids, append(m.History, fmt.Sprintf("epoch %d: %v", rank.Job.Epoch(), ids))
}

func (m *member) settle(ctx context.Context, rank *halyard.Rank) error {
	for {
		ids := make([]int32, rank.Comm.Size())
		ids[rank.Comm.Rank()] = int32(m.ID)
		err := ccl.AllReduce(ctx, rank.Comm, ids, ids, ccl.Sum)
		if err == nil {
			m.Members = nil
			for i, id := range ids {
				if m.ids[i] >= 0 && m.ids[i] != int(id) {
					return fmt.Errorf("the all-reduce gives %v, but PreviousRank %v", ids, m.ids)
				}
				m.Members = append(m.Members, int(id))
			}
			m.LocalRank = rank.Job.LocalRank()
			return nil
		}
		if !errors.Is(err, errs.ErrPeerLost) {
			return err
		}
		if err := m.shrink(ctx, rank); err != nil {
			return err
		}
	}
}
