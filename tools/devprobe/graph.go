//go:build cgo && gpu

package main

import "time"

const (
	globalMode  = 0
	relaxedMode = 2
	staysValid  = "the call is accepted, and the capture stays valid"
)

func graphProbes() []probe {
	const breaks = "the call is refused with error 900 CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, and the capture ends with error 901 CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"
	var probes []probe
	for _, other := range []struct {
		name, what string
		prepare    func() func() result
	}{
		{"query", "an event query", func() func() result {
			event, stream := get("cuEventCreate", noTiming), newStream()
			must("cuEventRecord", event, stream)
			must("cuStreamSynchronize", stream)
			return func() result { return call("cuEventQuery", event) }
		}},
		{"alloc", "an allocation", func() func() result {
			return func() result { return call("cuMemAlloc_v2", newWord(), 32<<20) }
		}},
		{"free", "a free", func() func() result {
			memory := alloc(32 << 20)
			return func() result { return call("cuMemFree_v2", memory) }
		}},
	} {
		question := "Does " + other.what + " on another thread leave a global capture valid, in "
		probes = append(probes,
			probe{"graph/relaxed-" + other.name, question + "relaxed mode?", staysValid,
				func(c *card) string { return c.besideCapture(relaxedMode, other.prepare()) }},
			probe{"graph/default-" + other.name, question + "the default mode?", breaks,
				func(c *card) string { return c.besideCapture(globalMode, other.prepare()) }})
	}
	return append(probes,
		probe{"graph/values", "Can a value wait and a value write be captured and replayed?", valuesReplay, (*card).captureValues},
		probe{"graph/batch", "Can a batch copy be captured and replayed?", "refused with error 900 CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", (*card).captureBatch},
		probe{"graph/user-object", "When does the destructor of a graph's user object run?", afterLastReplay, (*card).watchDestructor})
}

// capture returns what record gave, and how the capture ended.
func (c *card) capture(record func() result) (graph uintptr, recorded, ended result) {
	out := newWord()
	must("cuStreamBeginCapture_v2", c.stream, globalMode)
	recorded = record()
	ended = call("cuStreamEndCapture", c.stream, out)
	return load(out), recorded, ended
}

// instantiate returns an executable graph of what record queues, or else the refusal in words.
func (c *card) instantiate(record func() result) (executable uintptr, refusal string) {
	graph, recorded, ended := c.capture(record)
	if recorded != success {
		return 0, recorded.verdict()
	}
	if ended != success {
		return 0, "accepted, but the capture ends with " + ended.String()
	}
	out := newWord()
	if r := call("cuGraphInstantiateWithFlags", out, graph, 0); r != success {
		return 0, "captured, but the graph is " + r.verdict()
	}
	return load(out), ""
}

func (c *card) besideCapture(mode int32, work func() result) string {
	memory := alloc(smallSize)
	_, other, ended := c.capture(func() result {
		must("cuMemsetD8Async", memory, 1, smallSize, c.stream)
		return c.start(func() result {
			must("cuThreadExchangeStreamCaptureMode", place(mode))
			return work()
		}).wait()
	})
	if ended != success {
		return "the call is " + other.verdict() + ", and the capture ends with " + ended.String()
	}
	return "the call is " + other.verdict() + ", and the capture stays valid"
}

const valuesReplay = "yes: each replay waits, and then writes"

func (c *card) captureValues() string {
	gate, gateOnDevice := pinnedWord()
	flag, flagOnDevice := pinnedWord()
	executable, refusal := c.instantiate(func() result {
		if r := call("cuStreamWaitValue64_v2", c.stream, gateOnDevice, 1, 0); r != success {
			return r
		}
		return call("cuStreamWriteValue64_v2", c.stream, flagOnDevice, 1, 0)
	})
	if refusal != "" {
		return refusal
	}
	for _, replay := range []string{"first", "second"} {
		store(gate, 0)
		store(flag, 0)
		if r := call("cuGraphLaunch", executable, c.stream); r != success {
			return "captured, but the " + replay + " replay is " + r.verdict()
		}
		early := isSetWithin(flag, patience/5)
		store(gate, 1)
		switch r := call("cuStreamSynchronize", c.stream); {
		case r != success:
			return "captured, but the " + replay + " replay fails with " + r.String()
		case early:
			return "captured, but the " + replay + " replay does not wait"
		case load(flag) == 0:
			return "captured, but the " + replay + " replay does not write"
		}
	}
	return valuesReplay
}

func (c *card) captureBatch() string {
	const half, inStreamOrder = smallSize / 2, 1
	src, dst := alloc(smallSize), alloc(smallSize)
	symbol := "cuMemcpyBatchAsync_v2"
	args := []uintptr{
		place([2]uintptr{dst, dst + half}), place([2]uintptr{src + half, src}), place([2]uintptr{half, half}), 2,
		place([6]int32{inStreamOrder}), newWord(), 1,
	}
	if library().Symbol(symbol) == 0 {
		symbol, args = "cuMemcpyBatchAsync", append(args, newWord()) // for the index of a piece that fails
	}
	args = append(args, c.stream)
	must(symbol, args...) // so that a refusal is the capture's
	c.finish()
	executable, refusal := c.instantiate(func() result { return call(symbol, args...) })
	if refusal != "" {
		return refusal
	}
	must("cuMemsetD8Async", dst, 0, smallSize, c.stream)
	must("cuMemsetD8Async", src, 1, smallSize, c.stream)
	if r := call("cuGraphLaunch", executable, c.stream); r != success {
		return "captured, but the replay is " + r.verdict()
	}
	return "captured, and in a replay " + c.arrival(dst, smallSize, 1)
}

const afterLastReplay = "when the graph and its executable are destroyed and the last replay has ended"

func (c *card) watchDestructor() string {
	const noDestructorSync, moveReferences = 1, 1
	memory, destroyed := alloc(smallSize), newWord()
	graph, recorded, ended := c.capture(func() result { return call("cuMemsetD8Async", memory, 1, smallSize, c.stream) })
	if recorded != success || ended != success {
		cannotAsk("capturing a fill gives %v, and then %v", recorded, ended)
	}
	must("cuGraphRetainUserObject", graph, get("cuUserObjectCreate", destroyed, flagSetter(), 1, noDestructorSync), 1, moveReferences)
	executable := get("cuGraphInstantiateWithFlags", graph, 0)
	must("cuGraphLaunch", executable, c.stream) // the first may wait for the device
	c.finish()
	must("cuGraphDestroy", graph)
	if isSetWithin(destroyed, patience/2) {
		return "when the graph is destroyed, though its executable lives"
	}

	release := c.hold()
	must("cuGraphLaunch", executable, c.stream)
	destroying := c.start(func() result { must("cuGraphExecDestroy", executable); return success })
	early := isSetWithin(destroyed, patience)
	release()
	destroying.wait()
	c.finish()
	switch {
	case early:
		return "when the executable is destroyed, though a replay is still queued"
	case isSetWithin(destroyed, 3*time.Second):
		return afterLastReplay
	}
	must("cuMemFree_v2", memory)
	if isSetWithin(destroyed, time.Second) {
		return "not when the last replay has ended, but with a later free"
	}
	return "not within 4 s of the last replay's end, even with a free"
}
