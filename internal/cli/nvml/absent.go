//go:build !cgo || !nvml

package nvml

// Probe says how to get NVML.
func Probe(func(Report)) Report {
	return Report{Reason: "this program was built without it; build with cgo and -tags nvml"}
}
