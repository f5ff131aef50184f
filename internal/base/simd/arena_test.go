package simd

import (
	"bytes"
	"os"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const canary = 0xa5

// testingT is what *testing.T and *rapid.T have in common.
type testingT interface {
	require.TestingT
	Cleanup(func())
}

// A placement says where a range lies among its guard pages and canary bytes.
type placement struct {
	Gap   int  // The distance to the nearer guard, which sets the alignment.
	AtEnd bool // Whether the nearer guard is the one behind the range.
	Heap  bool // Whether to use the Go heap, which checkptr guards under -race.
}

// An arena is a range of bytes surrounded by canaries and then by guards.
type arena struct {
	memory     []byte
	start, end int
}

func newArena(t testingT, content []byte, p placement) arena {
	// An empty range still needs a byte to point to.
	needed := max(len(content), 1)
	var a arena
	if p.Heap {
		a.memory = make([]byte, p.Gap+needed)
	} else {
		a.memory = mapBetweenGuards(t, p.Gap+needed)
	}
	a.start = p.Gap
	if p.AtEnd {
		a.start = len(a.memory) - p.Gap - needed
	}
	a.end = a.start + len(content)
	copy(a.memory, a.image(content))
	return a
}

func mapBetweenGuards(t testingT, atLeast int) []byte {
	page := os.Getpagesize()
	size := (atLeast + page - 1) / page * page
	mapping, err := unix.Mmap(-1, 0, page+size+page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mapping)) })
	memory := mapping[page : page+size]
	require.NoError(t, unix.Mprotect(memory, unix.PROT_READ|unix.PROT_WRITE))
	return memory
}

func (a arena) pointer() unsafe.Pointer { return unsafe.Pointer(&a.memory[a.start]) }

// image is what the whole memory should be when the range holds content.
func (a arena) image(content []byte) []byte {
	image := bytes.Repeat([]byte{canary}, len(a.memory))
	copy(image[a.start:a.end], content)
	return image
}

// requireHolds checks the range and the canaries around it.
func (a arena) requireHolds(t testingT, content []byte, role string) {
	want := a.image(content)
	if bytes.Equal(want, a.memory) {
		return
	}
	at := 0
	for want[at] == a.memory[at] {
		at++
	}
	end := min(at+16, len(want))
	require.Equal(t, want[at:end], a.memory[at:end], "%s, from byte %d of %d", role, at-a.start, len(content))
}
