package p2p

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var senders = []*Peer{{id: 1}, {id: 2}}

func drawEnvelope(t *rapid.T) Envelope {
	return Envelope{From: rapid.SampledFrom(senders).Draw(t, "from"), Tag: Tagged(rapid.Uint64Range(0, 63).Draw(t, "tag"))}
}

func drawSelector(t *rapid.T) selector {
	m := drawEnvelope(t)
	if rapid.Bool().Draw(t, "any sender") {
		m.From = nil
	}
	return selector{m.From, m.Tag.Ignoring(rapid.Uint64Range(0, 15).Draw(t, "ignore"))}
}

func takeFirst[T any](list *[]*T, fits func(*T) bool) *T {
	i := slices.IndexFunc(*list, fits)
	if i < 0 {
		return nil
	}
	item := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return item
}

func several(action func(*rapid.T)) func(*rapid.T) {
	return func(t *rapid.T) {
		for range rapid.IntRange(1, 40).Draw(t, "times") {
			action(t)
		}
	}
}

func TestPostedReceivesAreFoundAsByAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var queue postedQueue
		var model []*Receiving
		t.Repeat(map[string]func(*rapid.T){
			"post": several(func(t *rapid.T) {
				r := &Receiving{want: drawSelector(t)}
				queue.push(r)
				model = append(model, r)
			}),
			"match": several(func(t *rapid.T) {
				m := drawEnvelope(t)
				require.Same(t, takeFirst(&model, func(r *Receiving) bool { return r.want.takes(m) }), queue.take(queue.find(m)))
			}),
			"cancel": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip("no receive is posted")
				}
				chosen := model[rapid.IntRange(0, len(model)-1).Draw(t, "receive")]
				takeFirst(&model, func(r *Receiving) bool { return r == chosen })
				require.True(t, queue.remove(chosen, chosen.seq))
				require.False(t, queue.remove(chosen, chosen.seq))
			},
		})
	})
}

func TestUnexpectedMessagesAreFoundAsByAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var queue unexpectedQueue
		var model, taken []*Message
		t.Repeat(map[string]func(*rapid.T){
			"arrive": several(func(t *rapid.T) {
				m := &Message{Envelope: drawEnvelope(t), seq: queue.nextSeq()}
				queue.push(m)
				model = append(model, m)
			}),
			"match": several(func(t *rapid.T) {
				want := drawSelector(t)
				m := queue.take(queue.find(want))
				require.Same(t, takeFirst(&model, func(m *Message) bool { return want.takes(m.Envelope) }), m)
				if m != nil {
					taken = append(taken, m)
				}
			}),
			"come back": func(t *rapid.T) {
				m := takeFirst(&taken, func(*Message) bool { return rapid.Bool().Draw(t, "this one") })
				if m == nil {
					t.Skip("none was chosen")
				}
				queue.push(m)
				model = append(model, m)
				slices.SortFunc(model, func(a, b *Message) int { return int(a.seq - b.seq) })
			},
			"lose a sender": func(*rapid.T) {
				theirs := func(m *Message) bool { return m.From == senders[0] }
				queue.takeAll(theirs)
				model = slices.DeleteFunc(model, theirs)
			},
		})
	})
}
