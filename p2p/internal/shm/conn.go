package shm

import (
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/sys"
	"github.com/halyard/halyard/p2p/internal/fifo"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// Each byte on the socket is the number of descriptors that it carries: 0 only wakes the peer.
	filesPerByte = 250
	// maxFiles is the most allocations that a mapped region may lie over.
	maxFiles = 8192
)

// side is the half of the shared memory that one end sends from.
type side struct {
	rings   [transport.Lanes]ringControl
	slots   [maxSlots]slot
	express [256 << 10]byte
	bulk    [1 << 20]byte
}

const sharedSize = int(unsafe.Sizeof([2]side{}))

type conn struct {
	transport   *Transport
	socket      *net.UnixConn
	control     syscall.RawConn
	pid         int // the peer's, or 0 if we cannot see it
	sameProcess bool

	shared       []byte
	ours, theirs *side
	lanes        [transport.Lanes]lane

	interrupted atomic.Bool
	stopped     chan struct{} // closed by Interrupt
	left        chan struct{}
	watcher     sync.WaitGroup

	mu        sync.Mutex
	files     fifo.Queue[*os.File] // received and not yet taken; nil where we had no room
	newFiles  chan struct{}
	freeSlots []int
	usedSlots int
	memories  map[uint64]*memory
}

func (t *Transport) newConn(socket *net.UnixConn) *conn {
	return &conn{
		transport: t, socket: socket, memories: map[uint64]*memory{},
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
	return c.sendFiles([]*os.File{file})
}

func (c *conn) receiveMemory() error {
	files, err := c.receiveFiles(make([]byte, 1), make([]byte, unix.CmsgSpace(4)))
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
	if c.shared, err = sys.MapMemory(file, sharedSize); err == nil {
		sides := (*[2]side)(unsafe.Pointer(&c.shared[0]))
		c.ours, c.theirs = &sides[end], &sides[1-end]
	}
	return err
}

// sendFiles needs files that nobody closes meanwhile.
func (c *conn) sendFiles(files []*os.File) error {
	for batch := range slices.Chunk(files, filesPerByte) {
		fds := make([]int, len(batch))
		for i, file := range batch {
			if err := sys.WithFD(file, func(fd int) error { fds[i] = fd; return nil }); err != nil {
				return err
			}
		}
		if _, _, err := c.socket.WriteMsgUnix([]byte{byte(len(fds))}, unix.UnixRights(fds...), nil); err != nil {
			return err
		}
	}
	return nil
}

// receiveFiles reads what has come, and returns an entry for each descriptor that was sent.
func (c *conn) receiveFiles(room, rights []byte) (files []*os.File, err error) {
	n, length, _, _, err := c.socket.ReadMsgUnix(room, rights)
	messages, _ := unix.ParseSocketControlMessage(rights[:max(length, 0)]) // what cannot be parsed counts as missing
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "a peer's memory"))
		}
	}
	sent := 0
	for _, count := range room[:max(n, 0)] {
		sent += int(count)
	}
	return append(files, make([]*os.File, max(sent-len(files), 0))...), err
}

// watch passes on wake-ups and descriptors until the socket ends.
func (c *conn) watch() {
	defer close(c.left)
	room, rights := make([]byte, 64), make([]byte, unix.CmsgSpace(4*filesPerByte))
	for {
		files, err := c.receiveFiles(room, rights)
		if len(files) > 0 {
			c.keepFiles(files)
		}
		if err != nil {
			return
		}
		for i := range c.lanes {
			transport.Poke(c.lanes[i].in.woken)
			transport.Poke(c.lanes[i].out.woken)
		}
	}
}

func (c *conn) keepFiles(files []*os.File) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files.Len() > maxFiles*wire.Window {
		sys.CloseFiles(files...)
		c.Interrupt()
		return
	}
	for _, file := range files {
		c.files.Push(file)
	}
	transport.Poke(c.newFiles)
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

var wakeUp = []byte{0}

// wakePeer cannot fail in a way that matters: a full socket wakes the peer too.
func (c *conn) wakePeer() {
	_ = c.control.Control(func(fd uintptr) { _ = unix.Send(int(fd), wakeUp, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
}

func (c *conn) Lane(index int) transport.Stream { return &c.lanes[index] }

func (c *conn) Direct() transport.Direct { return c }

func (c *conn) Left() <-chan struct{} { return c.left }

// Interrupt leaves the socket open, since its end would tell the peer that we have let
// go of its memory.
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
		_ = unix.Munmap(c.shared) // fails only for a range that is not mapped
	}
}
