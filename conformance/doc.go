// Package conformance tests a device backend and its collective library against the
// contracts of device/driver and ccl/driver, through the public API of device, symmem,
// ccl and job.
//
// Each case runs in processes of its own, so a hang or a crash fails that case only.
// They are copies of the calling program, which must therefore call [Serve] first:
//
//	func main() {
//		conformance.Serve(acme.Driver())
//		report, err := conformance.Run(ctx, acme.Driver(), conformance.Options{})
//		...
//	}
//
// Package conformancetest does both from a Go test, and devinfo check from a shell.
package conformance
