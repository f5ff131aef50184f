package p2p_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// workerConfig describes an engine in a process of its own, with one region called "pool".
type workerConfig struct {
	Options p2p.Options `json:"-"` // only the transport and the forbidden paths reach it
	Forbid  []p2p.Path
	Env     []string
	Memory  memory
	Size    int
	// NoAttach has the kernel refuse the worker cross-memory attach, as a container's may.
	NoAttach bool
}

// order is a notification that tells a worker what to do. It answers with another.
type order struct {
	Do  string
	Key []byte
}

const poolByte = 0xEE

func runWorker(ctx context.Context) error {
	var config workerConfig
	if err := json.Unmarshal([]byte(os.Getenv("WORKER")), &config); err != nil {
		return err
	}
	if config.NoAttach {
		if err := forbidAttach(); err != nil {
			return err
		}
	}
	span, err := config.allocate()
	if err != nil {
		return err
	}
	engine, err := p2p.Open(p2p.Options{Name: "worker", Forbid: config.Forbid, ConnectTimeout: time.Minute}) // emulation is slow
	if err != nil {
		return err
	}
	pool, err := engine.Register(span, p2p.RegionOptions{Name: "pool", Access: p2p.ReadWrite})
	if err != nil {
		return err
	}
	fmt.Println(engine.Address(), base64.StdEncoding.EncodeToString(engine.Metadata()))
	for {
		note, err := engine.Notifications().Wait(ctx)
		if err != nil {
			return err
		}
		var o order
		if json.Unmarshal(note.Data, &o) != nil {
			continue
		}
		if o.Do == "exit" {
			return engine.Close()
		}
		if err := note.From.Notify(ctx, fmt.Append(nil, obey(ctx, o, engine, note.From, pool))); err != nil {
			return err
		}
	}
}

func (c workerConfig) allocate() (device.Span, error) {
	dev, err := device.Open(cmp.Or(c.Memory.Backend, "host"), 0, device.Options{})
	if err != nil {
		return device.Span{}, err
	}
	span := device.SpanOf(make([]byte, c.Size))
	if c.Memory.Backend != "" {
		buffer, err := dev.Alloc(c.Memory.Kind, c.Size)
		if err != nil {
			return span, err
		}
		span = buffer.Span()
	}
	return span, dev.Fill(span, poolByte)
}

func obey(ctx context.Context, o order, engine *p2p.Engine, from *p2p.Peer, pool *p2p.Region) string {
	var key p2p.Key
	_ = key.UnmarshalBinary(o.Key) // not every order has one
	switch o.Do {
	case "sum":
		content := make([]byte, pool.Span().Len())
		return fmt.Sprint(copySpan(device.SpanOf(content), pool.Span()), crc32.ChecksumIEEE(content))
	case "fork":
		child, errno := testutil.ForkSleeper()
		if errno != 0 {
			return errno.Error()
		}
		return strconv.Itoa(child)
	case "route":
		return fmt.Sprint(from.Route(ctx, pool, key))
	case "write":
		return fmt.Sprint(from.Write(ctx, whole(pool, key)))
	case "signal":
		return fmt.Sprint(raise(ctx, from, key))
	case "receive":
		_, err := engine.Recv(ctx, from, p2p.Tagged(1), pool.Span())
		return fmt.Sprint(err, slices.Collect(maps.Keys(engine.Stats().Messages)))
	case "echo":
		for {
			if err := cmp.Or(testutil.Failure(engine.Recv(ctx, from, p2p.Tagged(1), pool.Span())), from.Send(ctx, p2p.Tagged(1), pool.Span())); err != nil {
				return err.Error()
			}
		}
	case "need preemption":
		// While a long receive is waited for, the lane's reader does not spin, and so makes no other call.
		go func() { _, _ = engine.Recv(ctx, from, p2p.Tagged(1), device.SpanOf(make([]byte, 128*kib))) }()
		runtime.Gosched()
		var released atomic.Bool
		go released.Store(true)
		for !released.Load() {
			continue
		}
		return "preempted"
	case "write until refused":
		// Two are in flight, so that the worker is nearly always in the middle of one.
		refusals := make(chan error)
		for range 2 {
			go func() {
				var err error
				for err == nil {
					err = from.Write(ctx, whole(pool, key))
				}
				refusals <- err
			}()
		}
		return errors.Join(<-refusals, <-refusals).Error()
	default:
		return "no such order"
	}
}

// forbidAttach installs a seccomp filter on this process.
func forbidAttach() error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_PROCESS_VM_READV, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_PROCESS_VM_WRITEV, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

// worker is a test's hold on such a process.
type worker struct {
	*testutil.Process
	tb       testing.TB
	engine   *p2p.Engine // ours
	address  string
	metadata []byte
	peer     *p2p.Peer
	pool     p2p.Key
}

func (s *side) startWorker(config workerConfig) *worker {
	tb := s.tb
	config.Forbid = config.Options.Forbid
	env := append([]string{"WORKER=" + string(testutil.Must(json.Marshal(config))(tb)), "HALYARD_TRANSPORT=" + string(config.Options.Transport)}, config.Env...)
	env = append(env, failOnRaces(tb))
	w := &worker{Process: testutil.Start(tb, "worker", env), tb: tb, engine: s.Engine}
	line := w.Line()
	address, metadata, _ := strings.Cut(line, " ")
	var err error
	w.metadata, err = base64.StdEncoding.DecodeString(metadata)
	require.NoError(tb, err, line)
	w.address, w.peer = address, testutil.Must(s.AddPeer(w.metadata))(tb)
	w.pool = testutil.Must(w.peer.Key("pool"))(tb)
	return w
}

// failOnRaces returns the variable with which a process's race reports fail the test. Its exit
// status would not tell, since it is killed.
func failOnRaces(tb testing.TB) string {
	tb.Helper()
	folder := tb.TempDir()
	tb.Cleanup(func() {
		for _, report := range testutil.Must(filepath.Glob(folder + "/*"))(tb) {
			tb.Errorf("in a worker: %s", testutil.Must(os.ReadFile(report))(tb))
		}
	})
	return fmt.Sprintf("GORACE=atexit_sleep_ms=0 log_path='%s/race'", folder)
}

// withTarget returns an initiator here, and a target in another process.
func withTarget(tb testing.TB, s setup, size int) (*side, *worker) {
	tb.Helper()
	here := newSide(tb, s.options, s.local)
	return here, here.startWorker(workerConfig{Options: s.options, Memory: s.remote, Size: size})
}

// withInitiator returns a target here, and an initiator in another process.
func withInitiator(tb testing.TB, s setup, size int) (*side, *worker) {
	tb.Helper()
	here := newSide(tb, s.options, s.remote)
	return here, here.startWorker(workerConfig{Options: s.options, Memory: s.local, Size: size})
}

func (w *worker) tell(do string, key p2p.Key) {
	w.tb.Helper()
	require.NoError(w.tb, w.peer.Notify(testContext(w.tb), testutil.Must(json.Marshal(order{do, testutil.Must(key.MarshalBinary())(w.tb)}))(w.tb)))
}

func (w *worker) answer() string {
	w.tb.Helper()
	return string(testutil.Must(w.engine.Notifications().Wait(testContext(w.tb)))(w.tb).Data)
}

func (w *worker) ask(do string, key p2p.Key) string {
	w.tb.Helper()
	w.tell(do, key)
	return w.answer()
}

func (w *worker) holds(want []byte) {
	w.tb.Helper()
	require.Equal(w.tb, fmt.Sprint(error(nil), crc32.ChecksumIEEE(want)), w.ask("sum", p2p.Key{}))
}

// suspend returns when every thread of the worker has stopped.
func (w *worker) suspend() {
	w.Signal(syscall.SIGSTOP)
	eventually(w.tb, "the worker has stopped", func() bool {
		return !slices.ContainsFunc(w.threads("stat"), func(stat string) bool { return !strings.Contains(stat, ") T ") })
	})
}

// threads returns that file of /proc for each of the worker's threads.
func (w *worker) threads(file string) (contents []string) {
	for _, path := range testutil.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", w.Process.Process.Pid, file)))(w.tb) {
		if content, err := os.ReadFile(path); err == nil {
			contents = append(contents, string(content))
		}
	}
	require.NotEmpty(w.tb, contents)
	return contents
}

func (w *worker) resume() { w.Signal(syscall.SIGCONT) }

func (w *worker) kill() {
	w.Signal(syscall.SIGKILL)
	w.Finish(-1)
}

func (w *worker) mappings() string {
	return string(testutil.Must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", w.Process.Process.Pid)))(w.tb))
}
