// Package streamq runs the host's work in the order of a device's streams.
//
// On a GPU, a stream says that it has come to a task by writing a word of pinned memory, and waits
// at a gate, which is another word, until the host has run it. While a gate is closed, a driver
// call may wait for that stream, or be queued behind it. So a task must touch only host memory and
// the network: its device work is queued on the stream, before the task or after its gate.
package streamq
