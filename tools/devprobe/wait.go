//go:build cgo && gpu

package main

const emptyKernel = `.version 7.0
.target sm_70
.address_size 64
.visible .entry nothing()
{
	ret;
}
`

const waitsAndHoldsUp = "it waits for the stream, and holds up another thread's copy"

func waitProbes() []probe {
	ask := func(name, what string, prepare func(*card) func() result) probe {
		question := "Does " + what + " wait for a stream that waits for a value, and hold up other threads?"
		return probe{"wait/" + name, question, waitsAndHoldsUp, func(c *card) string { return c.besideHeldStream(prepare(c)) }}
	}
	const size = 32 << 20 // too large to be carved from a block that the driver has already
	return []probe{
		ask("free", "a free of device memory", func(*card) func() result {
			memory := alloc(size)
			return func() result { return call("cuMemFree_v2", memory) }
		}),
		ask("pinned-free", "a free of pinned memory", func(*card) func() result {
			memory := get("cuMemHostAlloc", size, portableMapped)
			return func() result { return call("cuMemFreeHost", memory) }
		}),
		ask("pinned-alloc", "a pinned allocation", func(*card) func() result {
			return func() result { return call("cuMemHostAlloc", newWord(), size, portableMapped) }
		}),
		ask("module", "loading a module and finding its kernel", func(*card) func() result {
			loadKernel() // the first starts the compiler, which is slow enough to look like a wait
			return func() result { loadKernel(); return success }
		}),
		ask("first-launch", "a kernel's first launch", func(*card) func() result {
			kernel, stream := loadKernel(), newStream()
			return func() result { return call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0) }
		}),
		ask("unmap", "an unmap", func(c *card) func() result {
			v := c.virtual()
			address := v.mapped(v.create(v.granule, plain), v.granule)
			return func() result { return call("cuMemUnmap", address, v.granule) }
		}),
	}
}

func loadKernel() uintptr {
	return get("cuModuleGetFunction", get("cuModuleLoadData", cString(emptyKernel)), cString("nothing"))
}

// besideHeldStream makes a call that has nothing to do with the stream.
func (c *card) besideHeldStream(work func() result) string {
	other, memory := newStream(), alloc(smallSize)
	host, _ := pinnedWord()
	copyAside := func() result {
		must("cuMemcpyAsync", memory, host, 8, other)
		return call("cuStreamSynchronize", other)
	}
	c.start(copyAside).wait() // the first may load code

	release := c.hold()
	subject, answer := c.start(work), "it does not wait"
	if !subject.endsWithin(patience) {
		bystander := c.start(copyAside)
		switch passed := bystander.endsWithin(patience); {
		case subject.endsWithin(patience / 10):
			answer = "it is slow, but does not wait"
		case passed:
			answer = "it waits for the stream, but another thread's copy goes on"
		default:
			answer = waitsAndHoldsUp
		}
	}
	release()
	if r := subject.wait(); r != success {
		return answer + "; it is " + r.verdict()
	}
	return answer
}
