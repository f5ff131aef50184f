// Package recorder numbers and logs the calls of a communicator, whichever library runs them,
// and tells from all ranks' logs who is at fault when they differ or hang.
//
// The ranks of a machine keep their logs in memory that they share, so the log of one that is
// suspended or dead can still be read. There they also match each call with its counterparts
// before a library sees it. Between machines, logs are compared through the health service.
package recorder
