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
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

const (
	// surveyTimeout bounds a rank's asking of all the others.
	surveyTimeout = 10 * time.Second
	// probeTimeout is how long an outsider waits for any rank of a job to show that it is not suspended.
	probeTimeout = 1200 * time.Millisecond
)

// Survey is the state of a job, as one of its ranks has gathered it.
type Survey struct {
	Name string `json:"name"`
	// ID tells jobs of one name apart. It changes when the job grows.
	ID string `json:"-"`
	// Time is when the gathering began.
	Time time.Time `json:"time"`
	// Ranks is by rank. If Err is set, it has only those on this machine, by id.
	Ranks []SurveyedRank `json:"ranks"`
	// Retired marks the service of a job that has grown since, which lasts as long as its groups do.
	Retired bool `json:"retired,omitempty"`
	// Err says why no rank on this machine gave a survey. Name is then known only if it was asked for.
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
	// Survivors says that the call awaits only the ranks that are not lost.
	Survivors bool `json:"survivors,omitempty"`
	// Newcomers is how many ranks have yet to come, once all members are in a Grow.
	Newcomers int `json:"newcomers,omitempty"`
}

// survey returns nil if this rank no longer belongs to a job.
func (s *Service) survey(q question) *Survey {
	s.mu.Lock()
	job := s.job
	s.mu.Unlock()
	if s.status(s.config.ID) != Alive {
		return nil
	}
	survey := &Survey{Name: s.config.Name, Time: time.Now(), Retired: job == nil}
	var questions []question
	add := func(id int) { questions = append(questions, question{About: id, Names: q.Names, Body: q.Body}) }
	if survey.Retired {
		for id := range s.members {
			add(id)
		}
	} else {
		for _, id := range job.ids {
			add(id)
		}
	}
	ctx, cancel := context.WithTimeout(s.alive, surveyTimeout)
	defer cancel()
	answers, answered := s.gather(ctx, questions)
	if s.alive.Err() != nil {
		return nil // the others would seem not to answer
	}
	for rank, q := range questions {
		survey.Ranks = append(survey.Ranks, SurveyedRank{
			Process: s.members[q.About].Process, ID: q.About, Status: s.status(q.About), Answered: answered[rank], Answers: answers[rank],
		})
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

// SurveyAll asks each of this user's jobs on this machine, and through it all its ranks, and returns what their
// handlers of those names answer. Given a job's name, it contacts no other. It is for a program outside the jobs.
func SurveyAll(ctx context.Context, name string, names []string, body any) ([]Survey, error) {
	jobs, err := localJobs()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(jobs, func(job string, _ []int) bool { return name != "" && !strings.HasPrefix(job, nameDigest(name)) })
	q := question{Names: names}
	q.Body, err = json.Marshal(body)
	if err != nil {
		return nil, err
	}
	keys := slices.Sorted(maps.Keys(jobs))
	found := make([]*Survey, len(keys))
	inParallel(len(keys), func(i int) { found[i] = surveyJob(ctx, keys[i], slices.Sorted(slices.Values(jobs[keys[i]])), q) })
	var surveys, retired []Survey
	for i, survey := range found {
		if survey == nil {
			continue
		}
		const idLength = 12
		survey.Name, survey.ID = cmp.Or(survey.Name, name), keys[i][max(len(keys[i])-idLength, 0):]
		if survey.Retired {
			retired = append(retired, *survey)
		} else {
			surveys = append(surveys, *survey)
		}
	}
	for _, old := range retired {
		for i := range surveys {
			if surveys[i].Name == old.Name {
				surveys[i].adopt(old)
			}
		}
	}
	slices.SortStableFunc(surveys, func(a, b Survey) int { return cmp.Compare(a.Name, b.Name) })
	return surveys, ctx.Err()
}

// adopt adds the answers of groups from before the job grew. The two services share no ids, so
// ranks are matched by process, and within one by their order. A rank that has no match gets the id -1.
func (s *Survey) adopt(old Survey) {
	unmatched := map[Process][]*SurveyedRank{}
	for i, rank := range s.Ranks {
		unmatched[rank.Process] = append(unmatched[rank.Process], &s.Ranks[i])
	}
	successors := map[int]*SurveyedRank{}
	for _, rank := range old.Ranks {
		if same := unmatched[rank.Process]; len(same) > 0 && !rank.Status.Ended() {
			successors[rank.ID], unmatched[rank.Process] = same[0], same[1:]
		}
	}
	for _, rank := range old.Ranks {
		for _, answer := range rank.Answers {
			ids := slices.Repeat([]int{-1}, len(answer.IDs))
			for i, id := range answer.IDs {
				if successor := successors[id]; successor != nil {
					ids[i] = successor.ID
				}
			}
			answer.Topic, answer.IDs = old.ID+"/"+answer.Topic, ids
			if successor := successors[rank.ID]; successor != nil {
				successor.Answers = append(successor.Answers, answer)
			}
		}
	}
}

// surveyJob returns nil for a job that has ended meanwhile. It probes all ranks at once and asks the
// first that responds, so that suspended ones cost no time, and find no question when they resume.
func surveyJob(ctx context.Context, job string, ids []int, q question) *Survey {
	socket := func(i int) string { return socketPrefix() + job + "/" + strconv.Itoa(ids[i]) }
	pids, failures := make([]int, len(ids)), make([]error, len(ids))
	probed := make(chan int, len(ids))
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for i := range ids {
		probes.Go(func() {
			var c *connection
			c, pids[i], failures[i] = dialAsOutsider(ctx, socket(i), hello{Purpose: probing})
			if c != nil {
				c.close()
			}
			probed <- i
		})
	}
	for range ids {
		i := <-probed
		if failures[i] != nil {
			continue
		}
		var survey *Survey
		survey, failures[i] = requestSurvey(ctx, socket(i), q)
		if survey != nil {
			return survey
		}
	}
	host, _ := os.Hostname() // it is only shown
	failed := &Survey{Time: time.Now()}
	for i, id := range ids {
		if isStuck(failures[i]) {
			failed.Ranks, failed.Err = append(failed.Ranks, SurveyedRank{Process: Process{host, pids[i]}, ID: id}), failures[i]
		}
	}
	if failed.Err == nil {
		return nil
	}
	return failed
}

func requestSurvey(ctx context.Context, socket string, q question) (*Survey, error) {
	c, _, err := dialAsOutsider(ctx, socket, hello{Purpose: surveying, Question: q})
	if err != nil {
		return nil, err
	}
	return receiveAnswer[*Survey](ctx, c, surveyTimeout+answerTimeout)
}

func dialAsOutsider(ctx context.Context, socket string, greeting hello) (c *connection, pid int, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(probeTimeout, func() { cancel(errNoAnswer) }).Stop()
	conn, pid, err := dialLocal(ctx, socket)
	if err != nil {
		return nil, 0, err
	}
	defer sys.WatchProcess(pid, func() { cancel(ErrRefused) })()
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

// isStuck tells a rank that cannot answer from one that has just ended. EAGAIN is for a full backlog.
func isStuck(err error) bool {
	return errors.Is(err, errNoAnswer) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, unix.EAGAIN) ||
		errors.Is(err, errs.ErrNotSupported) || errors.Is(err, errs.ErrOutOfMemory)
}
