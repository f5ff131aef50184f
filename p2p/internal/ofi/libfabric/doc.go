// Package libfabric binds libfabric, which it opens at run time. It knows the library's
// objects and modes, and nothing of peers or of the engine. It has code only under the
// tag ofi.
package libfabric
