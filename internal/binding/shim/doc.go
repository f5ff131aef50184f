// Package shim reads a small library that users build against a vendor's private headers,
// to export the numbers that Halyard cannot know. Without cgo it is empty.
package shim
