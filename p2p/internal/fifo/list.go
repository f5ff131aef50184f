package fifo

import "iter"

// List is a queue whose items carry their own links, so that any can be removed in
// constant time and none is allocated. It has no lock. The zero List is empty.
type List[T any] struct {
	first, last *Node[T]
	length      int
}

// Node is an item's place in at most one List.
type Node[T any] struct {
	item       *T // nil while it is in none
	prev, next *Node[T]
}

// Len returns the number of items.
func (l *List[T]) Len() int { return l.length }

// Push adds an item at the end, by a node of its own.
func (l *List[T]) Push(item *T, n *Node[T]) {
	*n = Node[T]{item: item, prev: l.last}
	if l.last == nil {
		l.first = n
	} else {
		l.last.next = n
	}
	l.last = n
	l.length++
}

// First returns the oldest item, or nil.
func (l *List[T]) First() *T {
	if l.first == nil {
		return nil
	}
	return l.first.item
}

// Pop removes the oldest item, or returns nil.
func (l *List[T]) Pop() *T {
	item := l.First()
	if item != nil {
		l.Remove(l.first)
	}
	return item
}

// Remove reports whether the node was in the list. It must be in no other.
func (l *List[T]) Remove(n *Node[T]) bool {
	if n.item == nil {
		return false
	}
	if n.prev == nil {
		l.first = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.last = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = Node[T]{}
	l.length--
	return true
}

// All yields the items, oldest first. The list must not change meanwhile.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		n := l.first
		for n != nil && yield(n.item) {
			n = n.next
		}
	}
}

// Clear removes every item.
func (l *List[T]) Clear() (items []*T) {
	for l.length > 0 {
		items = append(items, l.Pop())
	}
	return items
}
