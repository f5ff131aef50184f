package driver

// Graph is the vendor's handle of captured work.
type Graph uintptr

// Executable is the vendor's handle of a [Graph] that is ready to be replayed.
type Executable uintptr

// CaptureState says whether a stream runs its work or records it.
type CaptureState int

// The states of a stream.
const (
	NotCaptured CaptureState = iota
	Captured
	// Unusable is a stream whose capture is invalidated, or whose use would invalidate another's.
	Unusable
)

// Capture describes a stream's capture, whoever began it.
type Capture struct {
	State CaptureState
	// These are set if it is Captured. No other capture of the process has the ID.
	ID    uint64
	Graph Graph
}

// Capturer serves [CapGraphs]. No method of its device may invalidate a capture on any thread,
// unless it is given a stream or an event of that capture.
//
// A captured stream is given only single copies and fills of memory that the device reaches,
// launches, values and events.
type Capturer interface {
	CaptureOf(s Stream) (Capture, error)
	// RecordOutsideCapture reports false if the stream is being captured. The event is then of no use until its next record.
	RecordOutsideCapture(e Event, s Stream) (bool, error)
	// OnRelease has fn called, on any thread, once the graph, its copies and their replays are gone.
	// If it fails, fn may be called even so.
	OnRelease(g Graph, fn func()) error

	// BeginCapture begins a capture that restricts no thread, and that any may end.
	BeginCapture(s Stream) error
	// EndCapture may have ended the capture even if it fails.
	EndCapture(s Stream) (Graph, error)
	DestroyGraph(g Graph) error
	Instantiate(g Graph) (Executable, error)
	// DestroyExecutable is called only when its replays have finished.
	DestroyExecutable(e Executable) error
	Replay(e Executable, s Stream) error
}
