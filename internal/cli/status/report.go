// Package status is halyard status: it asks running jobs who waits for whom, and prints
// that as text, JSON, Prometheus metrics or a timeline. All ranks are numbered as in the job.
package status

import (
	"context"
	"slices"
	"time"

	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// Report is the document of --json. No list in it is nil.
type Report struct {
	Schema int   `json:"schema"`
	Jobs   []Job `json:"jobs"`
}

// Job is one running job.
type Job struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	Size int    `json:"size"`
	// WaitingFor has the ranks at which the long waits end, and Deadlock those that wait for each other.
	WaitingFor    []int          `json:"waiting_for"`
	Deadlock      []int          `json:"deadlock"`
	Ranks         []Rank         `json:"ranks"`
	Communicators []Communicator `json:"communicators"`
	// Newcomers is how many ranks a Grow has awaited for a noticeable time.
	Newcomers int `json:"newcomers,omitempty"`
	// Error says why no rank on this machine has answered. Size and Ranks then cover only those.
	Error string `json:"error,omitempty"`

	time time.Time
}

// State is what a rank is doing.
type State string

// The states, which docs/hangs.md explains.
const (
	Running     State = "running"
	Waiting     State = "waiting"
	Behind      State = "behind"
	InCall      State = "in_call"
	StreamBusy  State = "stream_busy"
	Growing     State = "growing"
	Failed      State = "failed"
	Suspended   State = "suspended"
	Silent      State = "silent"
	Unreachable State = "unreachable"
	Died        State = "died"
	Left        State = "left"
)

// Rank is one rank of a job.
type Rank struct {
	Rank     int    `json:"rank"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
	State    State  `json:"state"`
	Answered bool   `json:"answered"`
	// Call is what the rank has been in for a noticeable time, and WaitingFor whom it awaits there.
	Call          string  `json:"call,omitempty"`
	WaitedSeconds float64 `json:"waited_seconds"`
	WaitingFor    []int   `json:"waiting_for"`
	// LateSeconds is the most of the rank's communicators.
	LateSeconds float64 `json:"late_seconds"`
	Calls       []Call  `json:"calls"`

	// logged has all calls that were reported, each communicator's in order.
	logged []Call
}

// Call is a call on a communicator.
type Call struct {
	Communicator string `json:"communicator"`
	Number       uint64 `json:"number"`
	Call         string `json:"call"`
	Text         string `json:"text"`
	OnStream     bool   `json:"on_stream"`
	Finished     bool   `json:"finished"`
	// Ended is zero unless the call has finished.
	Began time.Time `json:"began"`
	Ended time.Time `json:"ended,omitzero"`
}

// Communicator is an open communicator.
type Communicator struct {
	ID      string `json:"id"`
	Library string `json:"library"`
	// Ranks is by rank in the communicator, with -1 for one that is no longer in the job.
	Ranks  []int `json:"ranks"`
	Failed bool  `json:"failed"`
	// Members has the ranks whose logs could be read.
	Members []Member `json:"members"`
}

// Member is one rank's figures in a communicator.
type Member struct {
	Rank        int     `json:"rank"`
	LateSeconds float64 `json:"late_seconds"`
	Totals      []Total `json:"totals"`
}

// Total counts the calls of one kind, as Comm.Stats does.
type Total struct {
	Call    string  `json:"call"`
	Calls   uint64  `json:"calls"`
	Bytes   uint64  `json:"bytes"`
	Seconds float64 `json:"seconds"`
}

// Gather asks the jobs of that name, or all if it is empty. A timeline needs their whole logs.
func Gather(ctx context.Context, name string, wholeLogs bool) (*Report, error) {
	query := recorder.Query{Last: recorder.LatenessCalls}
	if wholeLogs {
		query.Last = recorder.Capacity
	}
	surveys, err := health.SurveyAll(ctx, name, []string{recorder.CallsHandler, health.RoundHandler}, query)
	if err != nil {
		return nil, err
	}
	report := &Report{Schema: 1, Jobs: []Job{}}
	for _, survey := range surveys {
		job, err := analyse(survey)
		if err != nil {
			return nil, err
		}
		report.Jobs = append(report.Jobs, job)
	}
	return report, nil
}

// HasAnswers reports whether any job has answered.
func (r *Report) HasAnswers() bool {
	return slices.ContainsFunc(r.Jobs, func(j Job) bool { return j.Error == "" })
}
