package recorder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/cluster/health"
)

// pair returns the recorders of two ranks that share their logs, with no library.
func pair(t *testing.T) (recorders [2]*Recorder) {
	service, err := health.Listen(health.Config{Secret: t.Name() + time.Now().String(), Silence: time.Hour})
	require.NoError(t, err)
	own, err := service.Start(t.Context(), make([]health.Member, 1))
	require.NoError(t, err)
	t.Cleanup(own.Close)
	view := own.Sub("pair", []int{0, 0})
	t.Cleanup(view.Close)
	m := &memory{local: []int{0, 1}, indexes: []int{0, 1}, stride: logSize(2)}
	m.mapped = make([]byte, m.size())
	for rank := range recorders {
		recorders[rank] = &Recorder{view: view, rank: rank, memory: m, log: m.log(rank), links: make([]link, 2)}
	}
	return recorders
}

func (r *Recorder) beginMessages(kinds ...driver.Kind) (t Ticket) {
	var calls []driver.Call
	for _, kind := range kinds {
		calls = append(calls, driver.Call{Kind: kind, Peer: 1 - r.rank})
	}
	r.begin(&t, calls, 0)
	return t
}

// A report is read while its rank runs, so its counts may be older than its current call.
func TestCountsFromBeforeACallProveNoDeadlock(t *testing.T) {
	r := pair(t)
	r[0].beginMessages(driver.Recv)
	time.Sleep(firstExam)
	counts := r[1].log.readProgress(2)
	reply := r[1].beginMessages(driver.Send)
	r[1].end(reply.first, reply.last)
	r[1].beginMessages(driver.Recv)
	reports := []*Report{r[0].report(0, Query{}), r[0].report(1, Query{})}
	reports[1].Progress, reports[1].Waited = counts, 0 // the clock is read before the counts
	_, circle := NewWaits(reports).Causes(0)
	require.NotNil(t, circle)
	assert.False(t, isProven(reports, circle))
}

func TestAGroupThatIsHalfLoggedIsInNoDeadlock(t *testing.T) {
	r := pair(t)
	r[0].beginMessages(driver.Recv)
	r[1].beginMessages(driver.Recv, driver.Send)
	r[1].log.made, *r[1].log.messages(driver.Send, 0) = 1, sequence{} // as if it were suspended between the two
	time.Sleep(firstExam)
	f := r[0].find(inquiry{})
	assert.False(t, f.Fatal, f.Text)
}

func TestTwoReceivesAreInADeadlock(t *testing.T) {
	r := pair(t)
	r[0].beginMessages(driver.Recv)
	r[1].beginMessages(driver.Recv)
	time.Sleep(firstExam)
	assert.True(t, r[0].find(inquiry{}).Fatal)
}
