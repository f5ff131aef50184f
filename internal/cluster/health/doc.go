// Package health is the failure detector of a job. Each rank runs one [Service], which
// knows no device and needs no particular rank. Groups, communicators and segments
// subscribe to it through a [View], and open no listener and start no watcher of their own.
//
// The ranks form a tree of connections, which mends itself when one goes. It carries
// heartbeats, each change of a rank's status, and the notes that ranks post. A question
// takes a connection of its own, so that it is answered while a rank in the tree is suspended.
package health
