// Package shim reads a small library that users build against a vendor's private headers,
// to export the numbers that Halyard cannot know. It has code only under the GPU tags.
package shim
