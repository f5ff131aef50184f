// Package ccl is collective communication over the ranks of a job: one [Comm],
// whichever library serves the device.
//
// All ranks make the same collectives in the same order. Counts come from the
// lengths of the spans. With a nil stream, a call returns when it is done. With a
// stream, it returns when it is queued; its context covers only that, and a later
// failure is returned by every wait on the stream.
//
// A call that is refused for its arguments, or whose context has ended already, has
// not begun, and leaves the Comm usable. One that fails or is cancelled later aborts
// the Comm on all ranks, with [errs.ErrAborted]; make a new one to go on.
//
// The generic functions, such as [AllReduce], are the same calls on plain Go slices.
// On a GPU those pass through device memory, so they need a nil stream.
package ccl
