//go:build cgo && gpu

package main

import "fmt"

// The device attributes that probes depend on.
const (
	hasVMM       = 102
	hasVMMRDMA   = 110
	hasDMABuf    = 124
	hasMulticast = 132
)

func attributeProbes() []probe {
	ask := func(number uintptr, question string, meanings map[uintptr]string, assumed uintptr) probe {
		say := func(value uintptr) string { return fmt.Sprintf("%d, %s", value, meanings[value]) }
		return probe{fmt.Sprint("attribute/", number), question, say(assumed), func(c *card) string { return say(c.attribute(number)) }}
	}
	yesOrNo := map[uintptr]string{0: "no", 1: "yes"}
	return []probe{
		ask(91, "Can the device use the host's address of registered memory?", yesOrNo, 0),
		ask(98, "Can a stream's wait flush remote writes?", yesOrNo, 1),
		ask(118, "For whom are RDMA writes ordered without a flush?", map[uintptr]string{0: "for nobody", 100: "for this device", 200: "for all devices"}, 0),
		ask(128, "Does the device advertise fabric handles?", yesOrNo, 1),
	}
}
