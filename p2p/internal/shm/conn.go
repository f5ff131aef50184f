package shm

import (
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/fifo"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// side is the half of the shared memory that one end sends from.
type side struct {
	rings   [transport.Lanes]ringControl
	slots   [maxSlots]slot
	express [256 << 10]byte
	bulk    [1 << 20]byte
}

const sharedSize = int(unsafe.Sizeof([2]side{}))

// conn is one end of a connection. Only watch reads the socket after set-up. mu guards the
// fields below it, and is not held while waiting for the peer.
type conn struct {
	transport   *Transport
	socket      *net.UnixConn
	control     syscall.RawConn
	pid         int // the peer's, or 0 if we cannot see it
	sameProcess bool

	shared       []byte
	ours, theirs *side
	lanes        [transport.Lanes]byteRing
	slotRing     *slotRing // takes the place of the express lane, unless the peer is too old

	interrupted atomic.Bool
	stopped     chan struct{} // closed by Interrupt
	left        chan struct{}
	watcher     sync.WaitGroup
	// temporaries is the holds of all the peer's memory that is offered for one message.
	temporaries lifetime.Holds

	mu        sync.Mutex
	files     fifo.Queue[*os.File] // received and not yet taken; nil where we had no room
	newFiles  chan struct{}
	freeSlots []int
	usedSlots int
	memories  map[uint64]*memory
	admitted  map[string]int // the peer's number for each backend, as it first gave it
}

func (t *Transport) newConn(socket *net.UnixConn) *conn {
	return &conn{
		transport: t, socket: socket, memories: map[uint64]*memory{}, admitted: map[string]int{},
		stopped: make(chan struct{}), left: make(chan struct{}), newFiles: make(chan struct{}, 1),
	}
}

func (c *conn) sendMemory() error {
	file, err := sys.NewMemory(sharedSize)
	if err != nil {
		return err
	}
	defer sys.CloseFiles(file)
	if err := c.mapShared(file, 0); err != nil {
		return err
	}
	return sys.SendFiles(c.socket, file)
}

func (c *conn) receiveMemory() error {
	files, err := sys.NewFileReceiver(c.control, 1).Receive()
	defer sys.CloseFiles(files...)
	if err != nil {
		return err
	}
	if len(files) != 1 || files[0] == nil {
		return errNoDescriptors
	}
	return c.mapShared(files[0], 1)
}

func (c *conn) mapShared(file *os.File, end int) (err error) {
	c.shared, err = sys.MapMemory(file, sharedSize)
	if err == nil {
		sides := (*[2]side)(unsafe.Pointer(&c.shared[0]))
		c.ours, c.theirs = &sides[end], &sides[1-end]
	}
	return err
}

// watch passes on wake-ups and descriptors until the socket ends.
func (c *conn) watch() {
	defer close(c.left)
	for in := sys.NewFileReceiver(c.control, 64); ; {
		files, err := in.Receive()
		if len(files) > 0 {
			c.keepFiles(files)
		}
		if err != nil {
			return
		}
		for i := range c.lanes {
			wait.TrySend(c.lanes[i].in.woken, struct{}{})
			wait.TrySend(c.lanes[i].out.woken, struct{}{})
		}
	}
}

func (c *conn) keepFiles(files []*os.File) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files.Len() > maxFiles*wire.MaxRequests {
		sys.CloseFiles(files...)
		c.Interrupt()
		return
	}
	for _, file := range files {
		c.files.Push(file)
	}
	wait.TrySend(c.newFiles, struct{}{})
}

// takeFile waits for a descriptor that the peer sent before the offer that names it.
func (c *conn) takeFile() (*os.File, error) {
	for {
		c.mu.Lock()
		file, ok := c.files.Pop()
		c.mu.Unlock()
		if ok {
			return file, nil
		}
		if err := c.await(c.newFiles); err != nil {
			return nil, err
		}
	}
}

// wakeUp is a batch of no descriptors.
var wakeUp = []byte{0}

func sendWakeUp(fd uintptr) { _ = unix.Send(int(fd), wakeUp, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) }

// wakePeer cannot fail in a way that matters: a full socket wakes the peer too.
func (c *conn) wakePeer() { _ = c.control.Control(sendWakeUp) }

func (c *conn) Lane(index int) transport.Stream {
	if index == transport.Express && c.slotRing != nil {
		return c.slotRing
	}
	return &c.lanes[index]
}

func (c *conn) Direct() transport.Direct { return c }

func (c *conn) Left() <-chan struct{} { return c.left }

// Interrupt leaves the socket open, since EOF would tell the peer that we have
// stopped using its memory.
func (c *conn) Interrupt() {
	if !c.interrupted.Swap(true) {
		close(c.stopped)
		_ = c.socket.SetWriteDeadline(time.Unix(1, 0)) // fails only if it is closed
	}
}

func (c *conn) Close() {
	_ = c.socket.Close()
	c.watcher.Wait()
	sys.CloseFiles(c.files.Clear()...)
	if c.shared != nil {
		c.ours.awakeFlag().Withdraw()
		_ = unix.Munmap(c.shared) // fails only for a range that is not mapped
	}
}
