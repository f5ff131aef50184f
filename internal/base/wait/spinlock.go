package wait

import (
	"runtime"
	"sync/atomic"
)

// SpinLock is for a few stores that are rarely contended. It takes one locked instruction where a
// [sync.Mutex] takes two.
type SpinLock struct{ word atomic.Uint32 }

// Lock yields to other goroutines while the lock is held.
func (l *SpinLock) Lock() {
	for !l.word.CompareAndSwap(0, 1) {
		runtime.Gosched()
	}
}

// Unlock follows Lock.
func (l *SpinLock) Unlock() { StoreRelease32(&l.word, 0) }
