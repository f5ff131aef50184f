package conformance

import (
	"fmt"
	"maps"
	"runtime"
	"slices"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// claimsAreTrue asks the driver itself, since package device quietly turns off what
// is claimed and not there. The other cases show that what is on works.
func claimsAreTrue(r *rank) {
	for index := range must(r.backend.Devices()) {
		dev := keep(r, must(device.OpenDriver(r.backend, index, device.Options{})))
		raw := keep(r, must(r.backend.Open(index)))
		for _, c := range slices.Sorted(maps.Keys(dev.Capabilities())) {
			claim, found := raw.Supports(c), dev.Supports(c)
			expect(claim.Supported || claim.Reason != "", "%s is off on device %d without a reason", c, index)
			expect(!claim.Supported || found.Supported, "device %d claims %s, but %s", index, c, found.Reason)
			expect(claim.Supported || !found.Supported, "device %d claims %s only now and then", index, c)
		}
		expect(!raw.Supports("not_invented_yet").Supported, "device %d claims a capability that does not exist", index)
		free, total := must(dev.FreeMemory()), dev.Info().Memory
		expect(free > 0 && (free <= total || total == 0), "device %d has %d of its %d bytes free", index, free, total)
	}
}

func reopenDevice(r *rank) {
	data := pattern(1, block)
	check(r.dev.Close())
	first := r.open(0)
	r.dev = r.open(0)
	span := r.allocWith(device.DeviceMemory, data)
	check(first.Close())
	r.expectContent(span, data, "memory of one open, after another was closed")
	check(r.dev.Err())
}

// useDevicesConcurrently finds a driver that relies on the thread of an earlier call.
func useDevicesConcurrently(r *rank) {
	const goroutines, rounds, size = 32, 4, 4099
	var devices []*device.Device
	for index := range must(r.backend.Devices()) {
		devices = append(devices, r.open(index))
	}
	concurrently(goroutines, func(i int) {
		own := r.on(devices[i%len(devices)])
		within(fmt.Sprint("on device ", own.dev.Index()), func() {
			for round := range rounds {
				own.scoped(func() {
					data := pattern(i*rounds+round, size)
					from, to := own.allocWith(device.DeviceMemory, data), own.alloc(device.DeviceMemory, size)
					runtime.Gosched()
					stream, event := own.stream(), own.event(device.EventOptions{})
					runtime.Gosched()
					check(stream.Copy(to, from))
					runtime.Gosched()
					check(stream.Record(event))
					check(event.Wait(r.ctx))
					own.expectContent(to, data, "a copy among many goroutines")
				})
			}
		})
	})
}

func reachPeerDevice(r *rank) {
	peer := r.on(r.open(r.request.Team[1]))
	for range 2 { // doing it again is no error
		check(r.dev.EnablePeerAccess(peer.dev))
		check(peer.dev.EnablePeerAccess(r.dev))
	}
	peer.scoped(func() {
		data := pattern(1, block)
		here, there := r.allocWith(device.DeviceMemory, data), peer.allocWith(device.DeviceMemory, filled(0, block))
		check(r.dev.Copy(there, here))
		peer.expectContent(there, data, "a copy to the peer")

		producer, consumer := peer.stream(), r.stream()
		ready := peer.event(device.EventOptions{})
		release := stall(producer)
		check(producer.Fill(there, 7))
		check(producer.Record(ready))
		if r.dev.Info().PrivateEvents {
			expectClass(consumer.WaitEvent(ready), errs.ErrNotSupported, "a wait for another device's event")
			r.resume(release, ready)
			check(consumer.Copy(here, there))
			check(consumer.Wait(r.ctx))
		} else {
			check(consumer.WaitEvent(ready))
			check(consumer.Copy(here, there))
			expectPending(consumer, "a stream that waits for another device's event")
			r.resume(release, consumer)
		}
		r.expectContent(here, filled(7, block), "a copy from the peer, after its event")

		if r.has(device.CapKernels) && r.dev.Info().KernelFormat == "ptx" {
			r.expectSum(there.Slice(0, slotBytes), 0, [][]byte{filled(7, slotBytes)})
		}
	})
}
