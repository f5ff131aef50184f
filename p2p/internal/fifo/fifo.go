// Package fifo is a queue that stops allocating once it has grown.
package fifo

import "slices"

// Queue keeps items in order of arrival. It has no lock. The zero Queue is empty.
type Queue[T any] struct {
	items []T
	head  int
}

// Items returns the items, oldest first, until the queue next changes.
func (q *Queue[T]) Items() []T { return q.items[q.head:] }

// Len returns the number of items.
func (q *Queue[T]) Len() int { return len(q.items) - q.head }

// Push adds an item at the end.
func (q *Queue[T]) Push(item T) {
	if len(q.items) == cap(q.items) && q.head >= q.Len() {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, item)
}

// Pop removes the oldest item.
func (q *Queue[T]) Pop() (item T, ok bool) {
	if q.Len() == 0 {
		return item, false
	}
	item, q.items[q.head] = q.items[q.head], item
	q.head++
	return item, true
}

// Clear removes every item.
func (q *Queue[T]) Clear() []T {
	items := q.Items()
	*q = Queue[T]{}
	return items
}
