package remoteerr

import (
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/errs"
)

// Report is a rank's account of a failure, in shared memory. Its size is a multiple of 128 bytes.
type Report struct {
	failedRank, classes, length uint32
	text                        [MaxText + 116]byte
}

// First is one rank's view of the first failure among ranks that share memory. There each has a
// Report, and one word says whose counts: 1 + that rank, or 0. It takes no lock.
type First struct {
	reporting sync.Once
	failure   atomic.Pointer[errs.Error]
}

// Publish makes the cause the failure of all ranks, unless one has published another.
func (f *First) Publish(by *atomic.Uint32, own *Report, rank, ranks int, cause error) {
	f.reporting.Do(func() {
		blame := Blame(rank, ranks, cause)
		packed := Pack(blame.Err)
		own.failedRank, own.classes = uint32(blame.Rank), packed.Classes
		own.length = uint32(copy(own.text[:], packed.Text))
		if by.CompareAndSwap(0, uint32(rank)+1) {
			f.failure.Store(Aborted(blame)) // with the original, for errors.Is
		}
	})
}

// Adopt takes the report that counts.
func (f *First) Adopt(r *Report) {
	f.reporting.Do(func() {}) // if it is our own, let it finish
	packed := Error{Text: string(r.text[:min(int(r.length), len(r.text))]), Classes: r.classes}
	f.failure.CompareAndSwap(nil, Aborted(&errs.RankError{Rank: int(r.failedRank), Err: packed.Unpack()}))
}

// Err returns the failure that was published or adopted, or nil.
func (f *First) Err() error {
	if err := f.failure.Load(); err != nil {
		return err
	}
	return nil
}
