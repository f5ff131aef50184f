//go:build cgo && gpu

package main

import (
	"fmt"
	"time"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/sys"
)

const staysBound = "no: the memory stays in use"

func multicastProbes() []probe {
	return []probe{
		{"multicast/granularity", "What are the granularities of multicast?", "at least 2 MiB, and 8 MiB recommended", func(c *card) string {
			return fmt.Sprintf("at least %s, and %s recommended", format.Size(c.teamGranularity(0)), format.Size(c.teamGranularity(1)))
		}},
		{"multicast/add-twice", "What comes of adding one device twice?", invalidValue, func(c *card) string {
			object := c.newTeam(c.teamGranularity(0))
			must("cuMulticastAddDevice", object, c.device)
			return call("cuMulticastAddDevice", object, c.device).verdict()
		}},
		{"multicast/release", "Does an object's last release unbind its memory?", staysBound, (*card).releaseBound},
	}
}

// teamOfTwo returns a CUmulticastObjectProp.
func teamOfTwo(size int) uintptr { return place([4]uintptr{2, uintptr(size), descriptorHandle, 0}) }

func (c *card) teamGranularity(option uintptr) int {
	c.require(hasMulticast, "multicast")
	return int(get("cuMulticastGetGranularity", teamOfTwo(int(c.virtual().granule)), option))
}

func (*card) newTeam(size int) uintptr {
	if get("cuDeviceGetCount") < 2 {
		cannotAsk("it needs two devices")
	}
	return get("cuMulticastCreate", teamOfTwo(size))
}

// releaseBound watches the free memory, since only the binding is left to hold any.
func (c *card) releaseBound() string {
	size := sys.RoundUp(256<<20, c.teamGranularity(0))
	object := c.newTeam(size)
	must("cuMulticastAddDevice", object, c.device)
	must("cuMulticastAddDevice", object, get("cuDeviceGet", 1))
	memory := c.virtual().create(uintptr(size), shareable)
	must("cuMulticastBindMem", object, 0, memory, 0, uintptr(size), 0)
	available := func() int { return int(get("cuMemGetInfo_v2", newWord())) }
	before := available()
	isFreed := func() bool {
		time.Sleep(patience / 5)
		return available()-before > size/2
	}
	must("cuMemRelease", memory)
	if isFreed() {
		return "it need not: releasing the memory frees it, though it is bound"
	}
	if r := call("cuMemRelease", object); r != success {
		return "the release is " + r.verdict()
	}
	if isFreed() {
		return "yes: the memory is freed"
	}
	return staysBound
}
