package job

import (
	"os"
	"slices"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// round is one collective call as the hub sees it.
type round struct {
	requests []*request // by rank; nil until the rank comes
	attached []*os.File // by rank
	waiting  []int
	result   *result
}

func (r *round) enter(rank int, req request, files []*os.File) {
	if r.requests[rank] == nil {
		r.requests[rank] = &req
		r.waiting = append(r.waiting, rank)
		if len(files) > 0 && r.result == nil {
			r.attached[rank], files = files[0], nil
		}
	}
	sys.CloseFiles(files...)
	switch absent := missingRanks(r.requests); {
	case req.dropped:
		r.decide(blame(0, errDroppedFiles))
	case req.Starved:
		r.decide(blame(rank, errs.New(errs.ErrOutOfMemory, "%s", req.GiveUp)))
	case req.GiveUp != "" && absent != nil:
		r.decide(blame(rank, errs.New(errs.ErrAborted, "gave up waiting for %s: %s", format.Ranks(absent), req.GiveUp)))
	case req.GiveUp != "":
		r.decide(blame(rank, errs.New(errs.ErrAborted, "gave up: %s", req.GiveUp)))
	case absent == nil && r.result == nil:
		r.decide(r.evaluate())
	}
}

// decide sets the result, unless the round has one.
func (r *round) decide(res result) {
	if r.result != nil {
		return
	}
	r.result = &res
	if res.Senders == nil {
		r.closeFiles()
	}
}

// evaluate computes the result of a round to which every rank has come.
func (r *round) evaluate() result {
	var res result
	steps := make([]string, len(r.requests))
	total := 0
	for rank, req := range r.requests {
		if req.Failure != nil {
			return result{Failure: req.Failure, Culprit: &rank}
		}
		steps[rank], total = req.Step, total+len(req.Data)
		if r.attached[rank] != nil {
			res.Senders = append(res.Senders, rank)
		}
	}
	if calls := format.Disagreement(steps); calls != "" {
		failure := errs.New(errs.ErrInvalidArgument, "made a different call: %s", calls)
		return result{Failure: remoteerr.Pack(failure), Culprit: new(format.LastOfRarest(steps))}
	}
	if total > MaxData {
		return result{Failure: remoteerr.Pack(tooMuchData(total))}
	}
	if total > 0 {
		for _, req := range r.requests {
			res.Data = pack(res.Data, req.Data)
		}
	}
	return res
}

func tooMuchData(bytes int) error {
	return errs.New(errs.ErrInvalidArgument, "%d bytes are over the limit of %s for one call", bytes, format.Size(MaxData))
}

// missingRanks returns the ranks that have no entry yet.
func missingRanks[T comparable](byRank []T) (ranks []int) {
	var none T
	for rank, entry := range byRank {
		if entry == none {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// takeWaiting returns, in order, the ranks that have come since it was last called.
func (r *round) takeWaiting() []int {
	waiting := r.waiting
	r.waiting = nil
	slices.Sort(waiting)
	return waiting
}

// files returns the descriptors that go with the result.
func (r *round) files() (files []*os.File) {
	for _, rank := range r.result.Senders {
		files = append(files, r.attached[rank])
	}
	return files
}

func (r *round) closeFiles() {
	sys.CloseFiles(r.attached...)
	clear(r.attached)
}
