package health

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/halyard/halyard/internal/cluster/netconn"
)

const (
	// welcomeTimeout is how long a rank has to show that it is not suspended.
	welcomeTimeout = 500 * time.Millisecond
	// answerTimeout is how long it then has to answer.
	answerTimeout = 3 * time.Second
	// parallelQuestions bounds the descriptors that asking all ranks takes.
	parallelQuestions = 64
	// maxNeighbours is how many ranks of its machine are asked about one that does not answer.
	maxNeighbours = 8
)

// Handler answers a question about a rank of its view, which may be another on this machine.
// It returns a value for JSON, or nil if it knows nothing of that rank.
type Handler func(about int, question json.RawMessage) any

// question goes to the handlers of those names, in the view of that topic or else in all.
type question struct {
	About int             `json:"about"` // an id
	Topic string          `json:"topic,omitempty"`
	Names []string        `json:"names"`
	Body  json.RawMessage `json:"body,omitempty"`
}

// Answer is what one handler says about one rank.
type Answer struct {
	Topic string `json:"topic"`
	Name  string `json:"name"`
	// IDs lists the view's ranks, in the answers to a survey.
	IDs  []int           `json:"ids,omitempty"`
	Body json.RawMessage `json:"body"`
	// Ahead is how far the clock of the rank's machine is ahead of the asker's.
	Ahead time.Duration `json:"ahead,omitempty"`
}

// Handle has the handler answer the questions of that name, on any goroutine, until stop.
// Once stop has returned, it is called no more.
func (v *View) Handle(name string, handler Handler) (stop func()) {
	var calls sync.RWMutex
	stopped := false
	v.service.mu.Lock()
	defer v.service.mu.Unlock()
	v.handlers[name] = func(about int, question json.RawMessage) any {
		calls.RLock()
		defer calls.RUnlock()
		if stopped {
			return nil
		}
		return handler(about, question)
	}
	return func() {
		calls.Lock()
		defer calls.Unlock()
		stopped = true
	}
}

func (s *Service) answer(q question) (answers []Answer) {
	var calls []func()
	s.mu.Lock()
	for _, v := range s.views {
		rank, isMember := v.ranks[q.About]
		for _, name := range q.Names {
			handler := v.handlers[name]
			if handler == nil || !isMember || q.Topic != "" && q.Topic != v.topic {
				continue
			}
			calls = append(calls, func() {
				answer := Answer{Topic: v.topic, Name: name}
				if q.Topic == "" {
					answer.IDs = v.ids
				}
				if body := handler(rank, q.Body); body != nil {
					answer.Body, _ = json.Marshal(body) // handlers return plain data
					answers = append(answers, answer)
				}
			})
		}
	}
	s.mu.Unlock()
	for _, call := range calls {
		call()
	}
	return answers
}

var errNoAnswer = errors.New("it does not answer")

func (s *Service) ask(ctx context.Context, id int, q question) (answers []Answer, err error) {
	if id == s.config.ID {
		return s.answer(q), nil
	}
	if s.status(id) != Alive {
		return nil, errNoAnswer
	}
	dialling, cancel := context.WithTimeout(ctx, welcomeTimeout)
	defer cancel()
	c, err := s.dial(dialling, id, hello{Purpose: asking, Question: q})
	if err != nil {
		return nil, err
	}
	answers, err = receiveAnswer[[]Answer](ctx, c, answerTimeout)
	for i := range answers {
		if !s.sharesNode(id) {
			answers[i].Ahead = c.ahead
		}
	}
	return answers, err
}

// receiveAnswer closes the connection.
func receiveAnswer[T any](ctx context.Context, c *connection, timeout time.Duration) (answer T, err error) {
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = netconn.Within(ctx, c.close, func() (err error) {
		answer, err = netconn.ReadRecord[T](c, maxRecord)
		return err
	})
	return answer, err
}

// gather asks each of the ranks about itself. The others on its machine answer for one that does not.
func (s *Service) gather(ctx context.Context, questions []question) (answers [][]Answer, answered []bool) {
	ids := make([]int, len(questions))
	for i, q := range questions {
		ids[i] = q.About
	}
	answers, answered = make([][]Answer, len(ids)), make([]bool, len(ids))
	inParallel(len(ids), func(i int) {
		var err error
		answers[i], err = s.ask(ctx, ids[i], questions[i])
		answered[i] = err == nil
	})
	inParallel(len(ids), func(i int) {
		q := questions[i]
		asked := 0
		for j, other := range ids {
			if answered[i] || q.Topic != "" && answers[i] != nil || asked == maxNeighbours {
				return
			}
			if answered[j] && s.members[other].Machine == s.members[ids[i]].Machine {
				asked++
				more, _ := s.ask(ctx, other, q) // then nothing is known of that rank
				answers[i] = append(answers[i], slices.DeleteFunc(more, func(a Answer) bool {
					return slices.ContainsFunc(answers[i], func(b Answer) bool { return a.Topic == b.Topic && a.Name == b.Name })
				})...)
			}
		}
	})
	return answers, answered
}

func inParallel(count int, do func(index int)) {
	var workers sync.WaitGroup
	indexes := make(chan int)
	for range min(count, parallelQuestions) {
		workers.Go(func() {
			for index := range indexes {
				do(index)
			}
		})
	}
	for index := range count {
		indexes <- index
	}
	close(indexes)
	workers.Wait()
}

func (v *View) question(rank int, name string, body any) question {
	data, _ := json.Marshal(body) // questions are plain data
	return question{About: v.ids[rank], Topic: v.topic, Names: []string{name}, Body: data}
}

// Ask has a rank's handler answer into the value. It fails soon if that rank is suspended,
// and with [ErrRefused] if it has ended.
func (v *View) Ask(ctx context.Context, rank int, name string, question, answer any) error {
	answers, err := v.service.ask(ctx, v.ids[rank], v.question(rank, name, question))
	if err == nil && len(answers) == 0 {
		err = errNoAnswer
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(answers[0].Body, answer)
}

// Gather returns an answer about each rank, with no Body where there is none. It skips the ranks whose question is nil.
func (v *View) Gather(ctx context.Context, name string, questionFor func(rank int) any) []Answer {
	var questions []question
	for rank := range v.ids {
		if body := questionFor(rank); body != nil {
			questions = append(questions, v.question(rank, name, body))
		}
	}
	all, _ := v.service.gather(ctx, questions)
	answers := make([]Answer, len(v.ids))
	for i, q := range questions {
		if len(all[i]) > 0 {
			answers[v.ranks[q.About]] = all[i][0]
		}
	}
	return answers
}
