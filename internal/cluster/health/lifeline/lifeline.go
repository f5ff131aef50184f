// Package lifeline shows which ranks of a group are gone. It does not rely on rank 0,
// which may be one of them.
package lifeline

// Detector is one rank's view of the group. It is safe for concurrent use.
type Detector interface {
	// Status does not block, and may be slightly out of date.
	Status(rank int) Status
	// Refresh brings Status up to date, once the rank is known to be gone.
	Refresh(rank int)
	// Leave tells the others that this rank goes on purpose. It is not gone until Close.
	Leave()
	Close()
}

// Status is what is known of a rank.
type Status struct {
	Gone   bool
	Left   bool // it has called Leave
	Silent bool // it is gone because its heartbeats stopped
}
