// Package shim finds MetaX's libraries and the shim that is built against its
// headers, for the device backend and for MCCL. It has code only under the tag maca.
package shim
