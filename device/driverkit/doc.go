// Package driverkit holds what backends for any vendor's C library have in common, so that each
// is left with about one call of that library for each method of package driver. Package cann
// is an example. A library that is shaped like CUDA's needs only a table; see package cudalike.
package driverkit
