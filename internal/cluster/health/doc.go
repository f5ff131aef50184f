// Package health holds the parts that tell which ranks have failed. It has no code of its own.
//
//   - pulse sends heartbeats between machines, and with them each rank's status and latest note.
//   - lifeline tells a job.Group which of its ranks are gone: by pipes on one machine, by pulse between several.
//   - board tells the ranks of a communicator or segment that it has failed, and why, and which
//     ranks have finalized: by shared memory on one machine, by pulse between several.
//
// Package job imports lifeline and pulse, and board imports job.
package health
