package p2p

import (
	"sync"

	"github.com/halyard/halyard/p2p/internal/fifo"
)

// worker runs jobs one at a time, in order, on a goroutine that lives only while there are any.
type worker[T any] struct {
	engine *Engine
	run    func(T)
	loop   func() // drain, bound once

	mu      sync.Mutex
	jobs    fifo.Queue[T]
	running bool
}

func (w *worker[T]) start(e *Engine, run func(T)) {
	*w = worker[T]{engine: e, run: run, loop: w.drain}
}

// submit is called only by what the engine counts as work.
func (w *worker[T]) submit(job T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobs.Push(job)
	if !w.running {
		w.running = true
		w.engine.work.Retain()
		go w.loop()
	}
}

func (w *worker[T]) drain() {
	defer w.engine.work.Release()
	for {
		w.mu.Lock()
		job, ok := w.jobs.Pop()
		w.running = ok
		w.mu.Unlock()
		if !ok {
			return
		}
		w.run(job)
	}
}
