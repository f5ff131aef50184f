package shm

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

// Engines of different releases map the same memory, so only padding may gain a meaning.
func TestTheSharedLayoutIsThatOfVersion1(t *testing.T) {
	var s side
	var c cursor
	assert.Equal(t, []uintptr{128, 64, 68, 72}, []uintptr{unsafe.Sizeof(c), unsafe.Offsetof(c.asleep), unsafe.Offsetof(c.polling), unsafe.Offsetof(c.signals)})
	assert.Equal(t, []uintptr{512, 512 + 256<<10, 512 + 512<<10}, []uintptr{unsafe.Offsetof(s.slots), unsafe.Offsetof(s.express), unsafe.Offsetof(s.bulk)})
	assert.Equal(t, 2*(512+1536<<10), sharedSize)
}
