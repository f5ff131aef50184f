// Package gpuccl is the one binding under NCCL and the libraries like it. They offer the same
// calls under other names, so a driver is only a [Vendor], which package nccllike makes from a table.
//
// None of them tells a rank that another has failed, died or left. So the ranks of a
// communicator share a status board, and each runs a monitor, a goroutine that watches
// the board and the library. Ending the library's communicator can block, so only the
// monitor does it; other goroutines record a failure on the board.
//
// A library of another shape, such as HCCL, is a [SerialVendor]. It has the same communicator, but makes the calls itself.
//
// Without cgo the package has only the names of the features.
package gpuccl
