// Package gpu is the one binding under every CUDA-like backend. Their drivers offer the same
// calls under other names, so a backend is only a [Vendor], which package cudalike makes from a table.
//
// Each call binds the device, calls the driver and restores the thread's context in
// one cgo crossing. Without cgo the package is empty.
package gpu
