package conformance

import (
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

func eventFollowsItsRecord(r *rank) {
	output, view := r.pinned(block)
	stream, event := r.stream(), r.event(device.EventOptions{})
	for round := range byte(2) { // a new record supersedes one that was reached
		release := stall(stream)
		check(stream.Fill(output, round+1))
		check(stream.Record(event))
		releaseLater := stall(stream)
		expectPending(event, "an event behind a stall")
		r.resume(release, event) // and not for the work after it
		expectBytes(view, filled(round+1, block), "a fill before an event that is reached")
		r.resume(releaseLater, stream)
	}
}

func streamWaitsForEvent(r *rank) {
	shared := r.allocWith(device.DeviceMemory, filled(0, block))
	output, view := r.pinned(block)
	producer, consumer := r.stream(), r.stream()
	idle := r.stream()
	event := r.event(device.EventOptions{})
	release := stall(producer)
	check(producer.Fill(shared, 1))
	check(producer.Record(event))
	check(consumer.WaitEvent(event))
	check(consumer.Copy(output, shared))
	// Neither of these may release a wait that is queued.
	check(idle.Record(event))
	check(event.Close())
	expectPending(consumer, "a stream that waits for an event")
	r.resume(release, consumer)
	expectBytes(view, filled(1, block), "a copy that waited for another stream's fill")
}

func eventsMeasureTime(r *rank) {
	timed := device.EventOptions{Timing: true}
	stream := r.stream()
	start, end := r.event(timed), r.event(timed)
	before := time.Now()
	check(stream.Record(start))
	check(start.Wait(r.ctx))
	release := stall(stream)
	check(stream.Record(end))
	_, err := end.Since(start)
	expectClass(err, errs.ErrBusy, "timing an event that is not reached")
	time.Sleep(settleTime)
	r.resume(release, end)
	// The bounds hold however slow the machine is; the factor allows for a device's own clock.
	elapsed, around := must(end.Since(start)), time.Since(before)
	expect(settleTime/2 <= elapsed && elapsed <= 2*around, "events measured %v for what took between %v and %v", elapsed, settleTime, around)
}

// waitOnBareDriver covers driver.EventSleeper, which the counting wrapper hides.
func waitOnBareDriver(r *rank) {
	r.dev = keep(r, must(device.OpenDriver(r.backend, 0, device.Options{})))
	output, view := r.pinned(block)
	stream, event := r.stream(), r.event(device.EventOptions{})
	release := stall(stream)
	check(stream.Fill(output, 1))
	check(stream.Record(event))
	time.AfterFunc(settleTime, release)
	check(event.Wait(r.ctx))
	expectBytes(view, filled(1, block), "a fill before an event that was slept on")
}
