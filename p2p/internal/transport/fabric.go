package transport

import "context"

// The paths of a [Fabric]; package p2p describes each.
const (
	RDMA     Path = "rdma"
	Messages Path = "messages"
)

// Fabric is a transport whose connections begin on TCP and move to a NIC. They are
// [Direct], by way of a [Poster].
type Fabric interface {
	Transport
	Exporter
	// Adopt takes over a TCP connection whose hello asked for the fabric.
	Adopt(ctx context.Context, socket Conn)
	// Shutdown releases the NIC, once every connection and export is closed.
	Shutdown() error
}

// Poster is a [Direct] whose copies a NIC makes, while the caller goes on.
type Poster interface {
	// Known returns a region of ours as the NIC knows it, if Register has been called for it.
	Known(memory Export) (local Local, known bool)
	// Register may take long.
	Register(memory Export) Local
	// Longest is the most bytes in one [Access].
	Longest() int
	// Post starts a batch through entered remote memory, and does not block. After an error
	// nothing was started.
	Post(rma *RMABatch) error
}

// Local is a region at this end of an access.
type Local struct {
	Address, Descriptor uintptr
	// Shortest is the fewest bytes in one [Access].
	Shortest int
	// OnDevice is set for memory that needs a flush, which reads it at Remote under Key.
	OnDevice    bool
	Remote, Key uint64
	// WhyNot is set if the NIC cannot reach the region.
	WhyNot error
}

// Access is one copy by the NIC.
type Access struct {
	Local                          *Local
	Remote                         RemoteMemory
	LocalOffset, RemoteOffset, Len int
}

// RMABatch is one or more accesses, in no order.
type RMABatch struct {
	Write    bool
	Accesses []Access
	// Completed is called once the copies are visible at their destinations, or have failed
	// and touch no more memory. A failure ends the connection. It must not block.
	Completed func(error)

	// Progress is the transport's, until it calls Completed.
	Progress
}

// Progress is how far a batch has come.
type Progress struct {
	Posted, Ended int
	// Flushing is set once the data has moved. Further accesses, which the transport has appended, are flushes.
	Flushing bool
	Err      error
}
