package host

import "sync"

// table gives out the numbers that stand for streams, events and physical memory.
// They start at 1 and are never reused.
type table[Handle ~uintptr | ~uint64, Object any] struct {
	mu      sync.RWMutex
	last    Handle
	objects map[Handle]Object
}

func (t *table[Handle, Object]) add(object Object) Handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.objects == nil {
		t.objects = map[Handle]Object{}
	}
	t.last++
	t.objects[t.last] = object
	return t.last
}

func (t *table[Handle, Object]) get(handle Handle) Object {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.objects[handle]
}

func (t *table[Handle, Object]) take(handle Handle) Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.objects, handle)
	return t.objects[handle]
}
