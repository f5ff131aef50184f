package status

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/halyard/halyard/internal/cli/cmdline"
)

// event is one of the Chrome JSON trace format. Its times are in microseconds.
type event struct {
	Name     string         `json:"name"`
	Phase    string         `json:"ph"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Time     float64        `json:"ts"`
	Duration float64        `json:"dur"`
	Args     map[string]any `json:"args"`
}

// timeline shows each rank as a process. Real process ids may repeat, so it makes up its own.
type timeline struct {
	events []event
	origin time.Time
	lastID int
}

// Trace returns all logged calls as a timeline that Perfetto opens.
func (r *Report) Trace() (string, error) {
	t := timeline{events: []event{}, origin: time.Now()}
	for _, job := range r.Jobs {
		for _, rank := range job.Ranks {
			for _, call := range rank.logged {
				t.origin = slices.MinFunc([]time.Time{t.origin, call.Began}, time.Time.Compare)
			}
		}
	}
	for _, job := range r.Jobs {
		for _, rank := range job.Ranks {
			t.addRank(&job, rank)
		}
	}
	text, err := json.Marshal(map[string]any{"traceEvents": t.events, "displayTimeUnit": "ns"})
	return string(text) + "\n", err
}

// name returns the id of a new process, or of a new thread of that process.
func (t *timeline) name(process int, name string) int {
	t.lastID++
	e := event{Name: "thread_name", Phase: "M", Process: process, Thread: t.lastID, Args: map[string]any{"name": cmdline.Printable(name)}}
	if process == 0 {
		e.Name, e.Process = "process_name", t.lastID
	}
	t.events = append(t.events, e)
	return t.lastID
}

// lane is a thread of the timeline. Its slices may not overlap, so calls that do take several.
type lane struct {
	thread       int
	communicator string
	end          time.Duration
}

// stream is where a communicator's latest queued calls lie.
type stream struct {
	queued     time.Time
	start, end time.Duration
}

func (t *timeline) addRank(job *Job, rank Rank) {
	process := t.name(0, fmt.Sprintf("%s, rank %d (host %s, process %d)", job.title(), rank.Rank, rank.Host, rank.PID))
	var lanes []lane
	streams := map[string]stream{}
	for _, call := range rank.logged {
		name, args := call.Call, map[string]any{"call": call.Text, "number": call.Number, "finished": call.Finished}
		start, end := call.Began.Sub(t.origin), call.Ended.Sub(t.origin)
		if !call.Finished {
			name, end = name+" (unfinished)", job.time.Sub(t.origin)
		}
		if call.OnStream { // it runs after the calls that were queued before it, and along with those of its group
			args["queued_us"] = microseconds(start)
			s := streams[call.Communicator]
			if !call.Began.Equal(s.queued) {
				s.queued, s.start = call.Began, max(start, s.end)
			}
			start, s.end = s.start, max(s.end, end)
			streams[call.Communicator] = s
		}
		at := slices.IndexFunc(lanes, func(l lane) bool { return l.communicator == call.Communicator && l.end <= start })
		if at < 0 {
			thread := "communicator " + call.Communicator
			if call.Communicator == "" {
				thread = "job.Group"
			}
			at, lanes = len(lanes), append(lanes, lane{thread: t.name(process, thread), communicator: call.Communicator})
		}
		lanes[at].end = max(start, end)
		// A reader that rounds must not find a slice to reach into the next.
		const margin = 2 * time.Nanosecond
		t.events = append(t.events, event{
			Name: name, Phase: "X", Process: process, Thread: lanes[at].thread,
			Time: microseconds(start), Duration: microseconds(max(end-start-margin, 0)), Args: args,
		})
	}
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
