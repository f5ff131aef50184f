// Package dl opens vendors' libraries at run time, so that one binary starts on any
// machine. It has code only under the tags that need cgo.
package dl
