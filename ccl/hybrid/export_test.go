package hybrid

import (
	"reflect"

	"github.com/halyard/halyard/ccl"
)

// inside returns the driver's communicator, which package ccl hides.
func inside(c *ccl.Comm) *comm {
	return (*comm)(reflect.ValueOf(c).Elem().FieldByName("drv").Elem().UnsafePointer())
}

// Totals counts a rank's steps between islands, and the bytes that it has sent there.
func Totals(c *ccl.Comm) (steps, sent int) {
	waits, bytes := inside(c).network.Totals()
	return int(waits), int(bytes)
}

func ChunkBytes(c *ccl.Comm) int { return inside(c).chunkBytes() }

func StageBytes(c *ccl.Comm) int { return inside(c).stageBytes() }

// MarkStepFailed is what a failed step does last, without the abort.
func MarkStepFailed(c *ccl.Comm) { flagIn(inside(c).gpu.ownFailed).Store(1) }
