package host

import (
	"context"
	"math/rand/v2"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/ccl/driver"
)

// attachment is this rank's use of cross-memory attach, by which the kernel copies from a peer's
// ordinary memory. It only reads, so a rank that has given up is never written to.
type attachment struct {
	refused bool   // on some rank, for good
	token   uint64 // that peers read through our process id, to see that it names us in their namespace
	pids    []int  // by rank, once that has worked
}

// identity is how peers attach to a rank.
type identity struct {
	pid          int
	token        uint64
	tokenAddress uintptr
}

func (c *comm) prepareAttach() {
	c.attachment = attachment{token: rand.Uint64(), pids: make([]int, c.ranks)}
	c.area(c.rank).identity = identity{os.Getpid(), c.attachment.token, uintptr(unsafe.Pointer(&c.attachment.token))}
}

// readFrom reports whether it could read it all. Yama, seccomp and the peer's own settings all have a say.
func (c *comm) readFrom(peer int, to unsafe.Pointer, from uintptr, size int) bool {
	pid := &c.attachment.pids[peer]
	if *pid == 0 {
		id, seen := c.area(peer).identity, new(uint64)
		if !readProcess(id.pid, unsafe.Pointer(seen), id.tokenAddress, int(unsafe.Sizeof(*seen))) || *seen != id.token {
			return false
		}
		*pid = id.pid
	}
	return readProcess(*pid, to, from, size)
}

// readProcess makes raw calls, each as short as a block of a copy. Go's monitor would take the
// processor away from an ordinary one, and run on the rank's core to do so.
func readProcess(pid int, to unsafe.Pointer, from uintptr, size int) bool {
	const block = 512 << 10
	for at := 0; at < size; at += block {
		if !readBlock(pid, unsafe.Add(to, at), from+uintptr(at), min(block, size-at)) {
			return false
		}
	}
	return true
}

// readBlock is not inlined because its prologue is where readProcess is preempted.
//
//go:noinline
func readBlock(pid int, to unsafe.Pointer, from uintptr, size int) bool {
	local, remote := unix.Iovec{Base: (*byte)(to), Len: uint64(size)}, unix.RemoteIovec{Base: from, Len: size}
	n, _, _ := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(pid), uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	return int(n) == size
}

// moveAttached has each rank read its blocks where they lie. If any is refused, all ranks stage this call and those to come.
func (c *comm) moveAttached(ctx context.Context, call *driver.Call) error {
	if c.way == split {
		return c.broadcastSplit(ctx, call)
	}
	var mine terms
	for i := range c.ranks {
		peer := (c.rank + i) % c.ranks // so that not all read from one rank at once
		in, offset := incoming(call, peer), c.sourceOffset(call, peer)
		err := c.inSteps(ctx, in.size, func(at, size int) {
			if peer == c.rank {
				copyIn(call.Recv.UnsafePointer(), byteRange{in.offset + at, size}, unsafe.Add(call.Send.UnsafePointer(), offset+at), c.streams(call))
			} else if mine.flags == 0 && !c.readFrom(peer, unsafe.Add(call.Recv.UnsafePointer(), in.offset+at), c.posted(peer).places().address+uintptr(offset+at), size) {
				mine.flags = unread
			}
		})
		if err != nil {
			return err
		}
	}
	return c.detach(ctx, call, mine)
}

// detach is the round after which this rank's input is its own again. It fails if a rank has
// given up, whatever was read from there. The staging that follows a refusal fails if one has died.
func (c *comm) detach(ctx context.Context, call *driver.Call, mine terms) error {
	if call.Kind == driver.AllToAllV {
		c.offerParts(call) // in case they are needed again
	}
	all, err := c.meet(ctx, mine)
	if err != nil || all.flags&unread == 0 {
		return err
	}
	c.attachment.refused = true
	if err := c.moveStaged(ctx, call); err != nil {
		return err
	}
	c.config.Logger.Info("the ranks cannot read each other's ordinary memory, and so copy it twice")
	return nil
}

// broadcastSplit has the root stage the end of its input, with the time in which the others read the start.
func (c *comm) broadcastSplit(ctx context.Context, call *driver.Call) error {
	c.streaming = true // on all ranks, since it sets the order of the stages. A distant cache is slower than memory.
	mine := terms{flags: onStage}
	send, recv, size := call.Send.UnsafePointer(), call.Recv.UnsafePointer(), call.Recv.Len()
	staged := min(size/2, stageSize)
	start, end := byteRange{0, size - staged}, byteRange{size - staged, staged}
	if c.rank == call.Peer {
		c.copyOut(c.toStage(0), send, end)
	} else if !c.readFrom(call.Peer, recv, c.posted(call.Peer).places().address, start.size) {
		mine.flags |= unread
	}
	if c.rank == call.Peer {
		copyIn(recv, end, unsafe.Add(send, end.offset), false)
	}
	if err := c.detach(ctx, call, mine); err != nil || c.attachment.refused {
		return err
	}
	if c.rank == call.Peer {
		copyIn(recv, start, send, false)
	} else {
		copyIn(recv, end, c.staged(call.Peer, 0), false)
	}
	return nil
}
