package health

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
)

// watcher is the one goroutine of a rank that looks for failures on behalf of its subscribers.
// mu guards subscribers, whose slice is never changed in place. It is a leaf lock.
type watcher struct {
	woken chan struct{}

	mu          sync.Mutex
	subscribers []*subscriber
}

// subscriber holds mu during each call of check.
type subscriber struct {
	period func() time.Duration // nil if it is called only on changes

	mu    sync.Mutex
	check func()
}

func (w *watcher) start(s *Service) {
	w.woken = make(chan struct{}, 1)
	s.running.Go(func() {
		ticker := wait.NewTicker()
		for ticks := (<-chan time.Time)(nil); ; {
			ticked := false
			select {
			case <-s.alive.Done():
				return
			case <-w.woken:
			case <-ticks:
				ticked = true
			}
			ticks = nil
			if period := w.call(ticked); period > 0 {
				ticks = ticker.NextOf(period)
			}
		}
	})
}

// call returns the shortest period of the subscribers, or 0 if none has one.
func (w *watcher) call(ticked bool) (period time.Duration) {
	w.mu.Lock()
	subscribers := w.subscribers
	w.mu.Unlock()
	for _, sub := range subscribers {
		sub.mu.Lock()
		if sub.check != nil && (sub.period != nil || !ticked) {
			sub.check()
			if sub.period != nil {
				own := sub.period()
				period = min(cmp.Or(period, own), own)
			}
		}
		sub.mu.Unlock()
	}
	return period
}

func (w *watcher) wake() { wait.TrySend(w.woken, struct{}{}) }

func (w *watcher) subscribe(sub *subscriber) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.subscribers = append(slices.Clip(w.subscribers), sub)
	w.wake()
	return func() {
		sub.mu.Lock()
		sub.check = nil
		sub.mu.Unlock()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.subscribers = slices.DeleteFunc(slices.Clone(w.subscribers), func(other *subscriber) bool { return other == sub })
	}
}

// OnChange has the watcher call check soon, and after each change of a status or note. All
// subscribers share that goroutine, so check must not wait for a device or another rank.
// Once stop has returned, check is called no more; it must not call stop itself.
func (v *View) OnChange(check func()) (stop func()) {
	return v.service.watcher.subscribe(&subscriber{check: check})
}

// Watch is [View.OnChange] that also calls check every [wait.MaxSleep].
func (v *View) Watch(check func()) (stop func()) {
	return v.WatchEvery(func() time.Duration { return wait.MaxSleep }, check)
}

// WatchEvery is [View.Watch] with a period that is asked for after each check. It is a multiple of [wait.MaxSleep].
func (v *View) WatchEvery(period func() time.Duration, check func()) (stop func()) {
	return v.service.watcher.subscribe(&subscriber{check: check, period: period})
}

// Wake has the watcher call its subscribers soon.
func (v *View) Wake() { v.service.watcher.wake() }

// Task is work that a subscriber hands off because it may block. One run of it is under way at a time.
type Task struct {
	mu         sync.Mutex // held for the length of a run, and guards the rest
	run, bound func()     // bound is made once, so that a periodic task allocates nothing
}

// Try starts run, unless the last one is still under way.
func (t *Task) Try(run func()) (started bool) {
	if !t.mu.TryLock() {
		return false
	}
	if t.bound == nil {
		t.bound = func() {
			defer t.mu.Unlock()
			t.run()
		}
	}
	t.run = run
	go t.bound()
	return true
}

// Wait returns when no run is under way.
func (t *Task) Wait() {
	t.mu.Lock()
	defer t.mu.Unlock()
}
