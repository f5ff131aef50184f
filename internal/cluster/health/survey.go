package health

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// surveyTimeout bounds a rank's asking of all the others.
const surveyTimeout = 10 * time.Second

// Survey is the state of a job, as one of its ranks has gathered it.
type Survey struct {
	Name string `json:"name"`
	// Ranks is by rank. If Err is set, it has only those on this machine, by id.
	Ranks []SurveyedRank `json:"ranks"`
	// Err says why no rank on this machine gave a survey. Name is then the start of their sockets' names.
	Err error `json:"-"`
}

// SurveyedRank is one rank in a survey.
type SurveyedRank struct {
	Process
	ID     int    `json:"id"`
	Status Status `json:"status"`
	// Answered is false for a rank that is lost or suspended. Others may have given answers about it.
	Answered bool     `json:"answered"`
	Answers  []Answer `json:"answers"`
}

// RoundHandler names the handler with which a group tells of the collective call that it is in, as a [Round].
const RoundHandler = "round"

// Round is a call of a job.Group that is under way.
type Round struct {
	Step   string    `json:"step"`
	Number uint64    `json:"number"`
	Since  time.Time `json:"since"`
}

// survey returns nil if this rank no longer belongs to a job.
func (s *Service) survey(q question) *Survey {
	s.mu.Lock()
	job := s.job
	s.mu.Unlock()
	if job == nil || s.status(s.config.ID) != Alive {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.alive, surveyTimeout)
	defer cancel()
	questions := make([]question, len(job.ids))
	for rank, id := range job.ids {
		questions[rank] = question{About: id, Names: q.Names, Body: q.Body}
	}
	answers, answered := s.gather(ctx, questions)
	survey := &Survey{Name: s.config.Name}
	for rank, id := range job.ids {
		survey.Ranks = append(survey.Ranks, SurveyedRank{Process: s.members[id].Process, ID: id, Status: s.status(id), Answered: answered[rank], Answers: answers[rank]})
	}
	return survey
}

// localJobs returns the ids of the ranks on this machine, for each of this user's jobs.
func localJobs() (map[string][]int, error) {
	sockets, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, sys.Error("listing the sockets of this machine", err)
	}
	jobs := map[string][]int{}
	for field := range strings.FieldsSeq(string(sockets)) {
		rest, ours := strings.CutPrefix(field, socketPrefix())
		job, number, _ := strings.Cut(rest, "/")
		if id, err := strconv.Atoi(number); ours && err == nil && !slices.Contains(jobs[job], id) {
			jobs[job] = append(jobs[job], id)
		}
	}
	return jobs, nil
}

// IsRunning reports whether this user has a job of that name on this machine, as far as that can be seen.
func IsRunning(name string) bool {
	jobs, err := localJobs()
	return err != nil || slices.ContainsFunc(slices.Collect(maps.Keys(jobs)), func(job string) bool { return strings.HasPrefix(job, nameDigest(name)) })
}

// SurveyAll asks each of this user's jobs on this machine, and through it all its ranks, and returns
// what their handlers of those names answer. It is for a program outside the jobs.
func SurveyAll(ctx context.Context, names []string, body any) ([]Survey, error) {
	jobs, err := localJobs()
	if err != nil {
		return nil, err
	}
	q := question{Names: names}
	q.Body, err = json.Marshal(body)
	if err != nil {
		return nil, err
	}
	keys := slices.Sorted(maps.Keys(jobs))
	found := make([]*Survey, len(keys))
	inParallel(len(keys), func(i int) { found[i] = surveyJob(ctx, keys[i], slices.Sorted(slices.Values(jobs[keys[i]])), q) })
	var surveys []Survey
	for _, survey := range found {
		if survey != nil {
			surveys = append(surveys, *survey)
		}
	}
	slices.SortStableFunc(surveys, func(a, b Survey) int { return cmp.Compare(a.Name, b.Name) })
	return surveys, ctx.Err()
}

// surveyJob returns nil for a job that has ended meanwhile.
func surveyJob(ctx context.Context, job string, ids []int, q question) *Survey {
	socket := func(id int) string { return socketPrefix() + job + "/" + strconv.Itoa(id) }
	host, _ := os.Hostname() // it is only shown
	ranks, failures := make([]SurveyedRank, len(ids)), make([]error, len(ids))
	inParallel(len(ids), func(i int) {
		ranks[i] = SurveyedRank{Process: Process{Host: host}, ID: ids[i]}
		var c *connection
		c, ranks[i].PID, failures[i] = dialAsOutsider(ctx, socket(ids[i]), hello{Purpose: probing})
		if c != nil {
			c.close()
		}
	})
	failed := &Survey{Name: job[:min(len(job), 8)]}
	for i, id := range ids {
		if failures[i] == nil {
			var c *connection
			c, _, failures[i] = dialAsOutsider(ctx, socket(id), hello{Purpose: surveying, Question: q})
			if c != nil {
				var survey *Survey
				survey, failures[i] = receiveAnswer[*Survey](ctx, c, surveyTimeout+answerTimeout)
				if survey != nil {
					return survey
				}
			}
		}
		if isStuck(failures[i]) {
			failed.Ranks, failed.Err = append(failed.Ranks, ranks[i]), failures[i]
		}
	}
	if failed.Err == nil {
		return nil
	}
	return failed
}

func dialAsOutsider(ctx context.Context, socket string, greeting hello) (c *connection, pid int, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(welcomeTimeout, func() { cancel(errNoAnswer) }).Stop()
	conn, pid, err := dialLocal(ctx, socket)
	if err != nil {
		return nil, 0, err
	}
	defer sys.WatchProcess(pid, func() { cancel(errRefused) })()
	c, greeting.From = &connection{Conn: conn}, outsider
	err = netconn.Within(ctx, c.close, func() error { return c.greet(greeting) })
	if err == nil && c.welcome.Version != protocol.Version {
		err = errs.New(errs.ErrNotSupported, "it runs another release of Halyard, with version %d of the %s", c.welcome.Version, protocol.Name)
	}
	if err != nil {
		c.close()
		return nil, pid, err
	}
	return c, pid, nil
}

// isStuck tells a rank that cannot answer from one that has just ended.
func isStuck(err error) bool {
	return errors.Is(err, errNoAnswer) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errs.ErrNotSupported) || errors.Is(err, errs.ErrOutOfMemory)
}
