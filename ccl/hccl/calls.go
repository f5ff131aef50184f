//go:build cgo && gpu

package hccl

// #include "api.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/device/dl"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/binding/gpuccl"
)

var search = dl.Search{
	Variable: "HALYARD_HCCL_LIBRARY", Files: []string{"libhccl.so"}, SDK: []string{"$ASCEND_HOME_PATH", "$ASCEND_TOOLKIT_HOME"},
	Folders: []string{"/usr/local/Ascend/cann/lib64", "/usr/local/Ascend/ascend-toolkit/latest/lib64", "$HOME/Ascend/ascend-toolkit/latest/lib64"},
}

type loaded struct {
	api           *C.hy_hccl_api
	path, version string
}

// load takes ACL's calls from the runtime that HCCL itself is linked to.
func load() (gpuccl.Serial, error) {
	_, _ = cann.Driver().Devices() // which loads that runtime, where it lies off the loader's path
	file, err := search.Open()
	if err != nil {
		return nil, err
	}
	l := &loaded{api: new(C.hy_hccl_api), path: file.Path, version: "unknown"}
	if missing := file.Load(l.api, required); missing != "" {
		return nil, errs.New(errs.ErrNotSupported, "%s has no %s; name the HCCL of a recent CANN in %s", file.Path, missing, search.Variable)
	}
	file.Load(l.api, optional)
	pkg, text := [...]C.char{'h', 'c', 'c', 'l', 0}, [C.HY_HCCL_VERSION_SIZE + 1]C.char{}
	if l.api.version != nil && C.hy_hccl_version(l.api, &pkg[0], &text[0]) == 0 {
		l.version = C.GoString(&text[0])
	}
	return l, nil
}

func (l *loaded) Describe() (path, version string) { return l.path, l.version }

func check(slot string, code C.int) error {
	if code == 0 {
		return nil
	}
	err := &errs.Error{Code: int(code), Name: "unknown error", Err: errors.New(required[slot] + optional[slot] + " failed; CANN's log says why")}
	if code > 0 && int(code) <= len(results) {
		err.Name, err.Class = "HCCL_E_"+results[code-1], classes[results[code-1]]
	}
	return err
}

// Bind takes the device's default context, which is the backend's too, and which that never resets.
func (l *loaded) Bind(index int) error {
	return check("set_device", C.hy_hccl_set_device(l.api, C.int32_t(index)))
}

func (l *loaded) NewID() ([]byte, error) {
	id := make([]byte, C.sizeof_hy_hccl_id)
	return id, check("root_info", C.hy_hccl_root_info(l.api, (*C.hy_hccl_id)(unsafe.Pointer(&id[0]))))
}

func (l *loaded) Join(shared []byte, ranks, rank int) (gpuccl.SerialComm, error) {
	id, handle := make([]byte, C.sizeof_hy_hccl_id), C.uintptr_t(0)
	copy(id, shared)
	if code := C.hy_hccl_init(l.api, C.uint32_t(ranks), (*C.hy_hccl_id)(unsafe.Pointer(&id[0])), C.uint32_t(rank), &handle); code != 0 {
		return nil, check("init", code)
	}
	return &comm{api: l.api, handle: handle}, nil
}

type comm struct {
	api      *C.hy_hccl_api
	handle   C.uintptr_t
	messages []C.hy_hccl_message
	stream   C.uintptr_t // of the call in progress
}

// use finds the default stream's own handle, since HCCL refuses 0.
func (c *comm) use(stream devicedriver.Stream) error {
	switch {
	case stream != devicedriver.DefaultStream:
		c.stream = C.uintptr_t(stream)
		return nil
	case c.api.default_stream == nil:
		return errs.New(errs.ErrNotSupported, "HCCL needs another stream than the default one, since this CANN has no %s", optional["default_stream"])
	default:
		return check("default_stream", C.hy_hccl_default_stream(c.api, &c.stream))
	}
}

func (c *comm) Collective(s gpuccl.Step, stream devicedriver.Stream) error {
	if err := c.use(stream); err != nil {
		return err
	}
	send, recv, count, root := C.uintptr_t(s.Send), C.uintptr_t(s.Recv), C.uint64_t(s.Count), C.uint32_t(s.Peer)
	t, op := C.int(types[s.Type].number), C.int(ops[s.Op].number)
	switch s.Kind {
	case driver.AllReduce:
		return check("all_reduce", C.hy_hccl_all_reduce(c.api, send, recv, count, t, op, c.handle, c.stream))
	case driver.ReduceScatter:
		return check("reduce_scatter", C.hy_hccl_reduce_scatter(c.api, send, recv, count, t, op, c.handle, c.stream))
	case driver.Reduce:
		return check("reduce", C.hy_hccl_reduce(c.api, send, recv, count, t, op, root, c.handle, c.stream))
	case driver.AllGather:
		return check("all_gather", C.hy_hccl_all_gather(c.api, send, recv, count, t, c.handle, c.stream))
	case driver.AllToAll:
		return check("all_to_all", C.hy_hccl_all_to_all(c.api, send, count, t, recv, count, t, c.handle, c.stream))
	default:
		return check("broadcast", C.hy_hccl_broadcast(c.api, recv, count, t, root, c.handle, c.stream))
	}
}

// Exchange makes a batch of even one message: HcclSend and HcclRecv have links of their own, and would not meet a batch.
func (c *comm) Exchange(messages []gpuccl.Step, stream devicedriver.Stream) error {
	if err := c.use(stream); err != nil {
		return err
	}
	c.messages = c.messages[:0]
	for _, s := range messages {
		m := C.hy_hccl_message{C.HY_HCCL_SEND, C.uintptr_t(s.Send), C.uint64_t(s.Count), C.int(types[s.Type].number), C.uint32_t(s.Peer)}
		if s.Kind == driver.Recv {
			m.direction, m.buffer = C.HY_HCCL_RECV, C.uintptr_t(s.Recv)
		}
		c.messages = append(c.messages, m)
	}
	return check("exchange", C.hy_hccl_exchange(c.api, &c.messages[0], C.uint32_t(len(messages)), c.handle, c.stream))
}

// Err ignores a query that is not supported, as it is on the Ascend 950.
func (c *comm) Err() error {
	if c.api.async_error == nil {
		return nil
	}
	var found C.int
	if err := check("async_error", C.hy_hccl_async_error(c.api, c.handle, &found)); err != nil && !errors.Is(err, errs.ErrNotSupported) {
		return err
	}
	return check("async_error", found)
}

func (c *comm) Destroy() error { return check("destroy", C.hy_hccl_destroy(c.api, c.handle)) }
