package streamq

import (
	"context"
	"sync"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
)

// Owner is what a queue works for.
type Owner[Task any] struct {
	// Alive ends when the owner has failed. It is needed only on a GPU.
	Alive context.Context //nolint:containedctx // tasks outlive the calls that add them
	// Err says why the owner has failed.
	Err func() error
	// Run is called once for each task that was added, before its stream goes on. If skip is set,
	// the task's turn or stream never came, and it must only clean up. Streams learn of a
	// failure through [device.Stream.Submit], so Run must have failed the owner before it returns one.
	Run func(ctx context.Context, task *Task, skip error) error
}

// Queue runs tasks one at a time, each when its stream has come to it. It stops allocating once it has grown.
//
// On the CPU a task is a host function. On a GPU a worker runs it, and all pending tasks must be
// on one stream, or on streams that a [Chain] orders. A GPU without stream values has the caller
// wait for the stream and run the task: its host functions may run one at a time, so none may wait for a peer.
//
// Lock order: adding, then mu. Tasks never need adding, which is held while a full stream blocks the driver.
type Queue[Task any] struct {
	Turns
	owner           Owner[Task]
	onCPU           bool
	arrived, opened word // these count tasks
	work            func()
	worker          sync.WaitGroup

	adding sync.Mutex

	mu          sync.Mutex
	first, last *entry[Task] // those that the worker has yet to take
	working     bool
	spare       *entry[Task]
}

type entry[Task any] struct {
	task     Task
	turn     Turn
	next     *entry[Task]
	hostFunc func(context.Context) error
}

// Init comes before any other call.
func (q *Queue[Task]) Init(words *Words, owner Owner[Task]) error {
	q.owner, q.onCPU = owner, words.device.Info().HostAccessible
	q.work = q.runPending
	return words.take(&q.arrived, &q.opened)
}

// Add puts a task behind the stream's work so far. fill is given one that was used before, so
// that it can reuse its slices. Whether later work waits for the task is open until [Queue.Gate].
// After an error the task is not run, and fill may have been called.
func (q *Queue[Task]) Add(ctx context.Context, stream *device.Stream, fill func(*Task)) (turn Turn, err error) {
	q.adding.Lock()
	defer q.adding.Unlock()
	e := q.takeSpare()
	fill(&e.task)
	switch {
	case q.onCPU:
		turn = q.Take()
		e.turn = turn
		err = stream.HostFunc(e.hostFunc)
		if err != nil {
			q.Finish()
		}
	case q.arrived.exists():
		err = stream.WriteValue(q.arrived.span, q.taken.Load()+1)
		if err == nil {
			turn = q.push(e)
		}
	default:
		err = stream.Wait(ctx)
		if err == nil {
			turn = q.Take()
			e.turn = turn
			_ = q.run(ctx, e, nil) // the owner has the failure
		}
	}
	return turn, err
}

// Gate has the stream's later work wait until that task has finished, well or not. If peers
// may need the device's driver meanwhile, the caller waits instead.
func (q *Queue[Task]) Gate(ctx context.Context, stream *device.Stream, task Turn) error {
	switch {
	case !q.opened.exists():
		return nil
	case stream.Device().IsServing():
		return q.AwaitTurn(ctx, task+1, q.owner.Err)
	default:
		return stream.WaitValue(q.opened.span, uint64(task)+1)
	}
}

// HasWorker reports whether Add leaves a GPU's task to a worker, which takes stream values.
func (q *Queue[Task]) HasWorker() bool { return q.arrived.exists() }

// HasArrived reports whether a GPU's stream has come to that task. The GPU must have stream values.
func (q *Queue[Task]) HasArrived(task Turn) bool { return q.arrived.load() > uint64(task) }

// AwaitIdle waits for every task so far, and for the worker's goroutine. Nothing may be added meanwhile.
func (q *Queue[Task]) AwaitIdle(ctx context.Context) error {
	err := q.Turns.AwaitIdle(ctx)
	if err == nil {
		q.worker.Wait()
	}
	return err
}

func (q *Queue[Task]) takeSpare() *entry[Task] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.spare; e != nil {
		q.spare, e.next = e.next, nil
		return e
	}
	e := new(entry[Task])
	e.hostFunc = func(ctx context.Context) error { return q.run(ctx, e, q.AwaitTurn(ctx, e.turn, q.owner.Err)) }
	return e
}

func (q *Queue[Task]) push(e *entry[Task]) Turn {
	q.mu.Lock()
	defer q.mu.Unlock()
	e.turn = q.Take()
	if q.first == nil {
		q.first = e
	} else {
		q.last.next = e
	}
	q.last = e
	if !q.working {
		q.working = true
		q.worker.Add(1)
		go q.work()
	}
	return e.turn
}

func (q *Queue[Task]) runPending() {
	defer q.worker.Done()
	for e := q.pop(); e != nil; e = q.pop() {
		ctx := q.owner.Alive
		skip := wait.Until(ctx, func() (bool, error) { return q.HasArrived(e.turn), q.owner.Err() },
			func(limit time.Duration) { q.finished.Sleep(uint64(e.turn)+1, limit) }) // time.Sleep allocates on a new goroutine
		_ = q.run(ctx, e, skip) // the owner has the failure
	}
}

func (q *Queue[Task]) pop() *entry[Task] {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.first
	q.working = e != nil
	if e != nil {
		q.first = e.next
	}
	return e
}

func (q *Queue[Task]) run(ctx context.Context, e *entry[Task], skip error) error {
	err := q.owner.Run(ctx, &e.task, skip)
	if q.opened.exists() {
		q.opened.store(uint64(e.turn) + 1)
	}
	q.mu.Lock()
	e.next, q.spare = q.spare, e
	q.mu.Unlock()
	q.Finish()
	return err
}
