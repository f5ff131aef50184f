// Package nvmlmock completes go-nvml's mock of a DGX H100, for tests with the tag nvml.
package nvmlmock
