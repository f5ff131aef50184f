//go:build integration

package integration

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/cuda"
	_ "github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/p2p"
)

func TestMain(m *testing.M) {
	testutil.Main(m, testutil.Programs{"decode": asWorker(decodeWorker), "prefill": asWorker(prefillWorker)})
}

// enterPod waits for the pod's end of the veth pair, and then becomes the worker. Each pod has
// a socket folder, which is the same for both only if $SHARED is mounted on it.
const enterPod = `set -e
echo apart
for try in $(seq 500); do ip link show "$VETH" >/dev/null 2>&1 && break; sleep 0.02; done
ip address add "$ADDRESS/24" dev "$VETH"
ip link set "$VETH" up
ip link set lo up
mount -t tmpfs tmpfs /dev/shm
mkdir "$HALYARD_SOCKET_DIR"
[ -z "$SHARED" ] || mount --bind "$SHARED" "$HALYARD_SOCKET_DIR"
exec "$0"
`

// pod is a worker in PID, mount and network namespaces of its own, which sees one GPU.
type pod struct {
	backend, memory string
	gpu             int
	listens         bool // on its veth, and not only on loopback
}

func (p pod) start(t *testing.T, role string, host int, shared string, env ...string) *testutil.Process {
	address, veth := fmt.Sprint("198.18.0.", host), role
	env = append(env, "VETH="+veth, "ADDRESS="+address, "SHARED="+shared, "HALYARD_SOCKET_DIR=/dev/shm/sockets",
		"BACKEND="+p.backend, "MEMORY="+p.memory, fmt.Sprint(strings.ToUpper(p.backend), "_VISIBLE_DEVICES=", p.gpu))
	if p.listens {
		env = append(env, "HALYARD_LISTEN="+address)
	}
	unshare := []string{"unshare", "--pid", "--kill-child", "--mount-proc", "--net"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	worker := testutil.Start(t, role, env, append(unshare, "sh", "-c", enterPod)...)
	require.Equal(t, "apart", worker.Line())
	ip(t, "link", "set", veth, "netns", strconv.Itoa(worker.Process.Pid))
	require.Equal(t, "PID 1 sees 1 GPU", worker.Line())
	return worker
}

func ip(t *testing.T, args ...string) {
	output, err := exec.CommandContext(t.Context(), "ip", args...).CombinedOutput()
	require.NoError(t, err, "ip %s: %s", args, output)
}

func startPods(t *testing.T, decode, prefill pod, shared string) (decoding, prefilling *testutil.Process) {
	ip(t, "link", "add", "decode", "type", "veth", "peer", "name", "prefill")
	decoding = decode.start(t, "decode", 1, shared)
	metadata := decoding.Line()
	require.Regexp(t, "^[0-9a-f]+$", metadata)
	return decoding, prefill.start(t, "prefill", 2, shared, "METADATA="+metadata)
}

func TestTransfersBetweenPods(t *testing.T) {
	if !isolated(t) {
		return
	}
	require.NoError(t, sim.Install())
	for _, c := range []struct {
		decode, prefill, memory string
		prefillGPU              int
		sharedPath              p2p.Path
	}{
		{"cuda", "cuda", "shareable", 1, p2p.Mapped},
		{"cuda", "cuda", "shareable", 0, p2p.Mapped},
		{"cuda", "cuda", "plain", 1, p2p.Rings}, // the simulator's IPC handles hold within one PID namespace
		{"cuda", "cuda", "plain", 0, p2p.Rings},
		{"maca", "maca", "shareable", 1, p2p.Mapped},
		{"maca", "cuda", "shareable", 1, p2p.Rings},
	} {
		for _, sharing := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s:%d to %s:0, %s, shared folder %t", c.prefill, c.prefillGPU, c.decode, c.memory, sharing), func(t *testing.T) {
				shared, route := "", "tcp, sockets"
				if sharing {
					shared, route = t.TempDir(), "shm, "+string(c.sharedPath)
				}
				decoding, prefilling := startPods(t, pod{c.decode, c.memory, 0, !sharing}, pod{c.prefill, c.memory, c.prefillGPU, false}, shared)
				assert.Regexp(t, "^"+route+": .*\nread: 0 wrong$", prefilling.Finish(0))
				assert.Equal(t, "written: 0 wrong\nreceived: 0 wrong", decoding.Finish(0))
				if sharing {
					left, err := os.ReadDir(shared)
					require.NoError(t, err)
					assert.Empty(t, left)
				}
			})
		}
	}
	t.Run("with neither a folder nor an address", func(t *testing.T) {
		_, prefilling := startPods(t, pod{"cuda", "shareable", 0, false}, pod{"cuda", "shareable", 1, false}, "")
		assert.Contains(t, prefilling.Finish(1), "HALYARD_LISTEN")
	})
}

// The seeds of what prefill writes, reads and sends.
const writtenSeed, readSeed, sentSeed = 1, 2, 3

var (
	pages   = workload.NewScatter(2000, 4096)
	message = workload.NewScatter(1, 1<<20)
)

type worker struct {
	*p2p.Engine
	*workload.Verifier
	source, destination *p2p.Region
}

func asWorker(work func(context.Context, *worker) error) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		gpus, err := device.List(os.Getenv("BACKEND"))
		if err != nil {
			return err
		}
		fmt.Printf("PID %d sees %d GPU\n", os.Getpid(), len(gpus))
		dev, err := device.Open(os.Getenv("BACKEND"), 0, device.Options{})
		if err != nil {
			return err
		}
		kind := map[string]device.MemoryKind{"plain": device.DeviceMemory, "shareable": device.ShareableMemory}[os.Getenv("MEMORY")]
		size := pages.PoolBytes()
		buffer, err := dev.Alloc(kind, 2*size)
		if err != nil {
			return err
		}
		w := &worker{Verifier: workload.NewVerifier(dev)}
		w.Engine, err = p2p.Open(p2p.Options{})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, w.Close(), buffer.Close(), dev.Close()) }()
		w.source, err = w.Register(buffer.Span().Slice(0, size), p2p.RegionOptions{Name: "source", Access: p2p.ReadOnly})
		if err != nil {
			return err
		}
		w.destination, err = w.Register(buffer.Span().Slice(size, size), p2p.RegionOptions{Name: "destination", Access: p2p.ReadWrite})
		if err != nil {
			return err
		}
		return work(ctx, w)
	}
}

func (w *worker) load(sourceSeed, destinationSeed uint64) error {
	return errors.Join(w.LoadSource(pages, w.source.Span(), sourceSeed), w.LoadDestination(pages, w.destination.Span(), destinationSeed))
}

func (w *worker) check(what string, layout *workload.Scatter, seed uint64) error {
	wrong, err := w.CountUndelivered(layout, w.destination.Span(), seed)
	fmt.Printf("%s: %d wrong\n", what, wrong)
	return err
}

func decodeWorker(ctx context.Context, w *worker) error {
	if err := w.load(readSeed, writtenSeed); err != nil {
		return err
	}
	fmt.Printf("%x\n", w.Metadata())
	note, err := w.Notifications().Wait(ctx)
	if err != nil || !bytes.Equal(note.Data, []byte("written")) {
		return errors.Join(err, fmt.Errorf("the notification is %q", note.Data))
	}
	if err := w.check("written", pages, writtenSeed); err != nil {
		return err
	}
	if _, err := w.Recv(ctx, note.From, p2p.Tagged(sentSeed), w.destination.Span()); err != nil {
		return err
	}
	return w.check("received", message, sentSeed)
}

func prefillWorker(ctx context.Context, w *worker) error {
	metadata, err := hex.DecodeString(os.Getenv("METADATA"))
	if err := errors.Join(err, w.load(writtenSeed, readSeed)); err != nil {
		return err
	}
	peer, err := w.AddPeer(metadata)
	if err != nil {
		return err
	}
	keys := peer.Keys()
	route, err := peer.Route(ctx, w.source, keys["destination"])
	if err != nil {
		return err
	}
	fmt.Println(route)
	var writes, reads []p2p.Piece
	for piece := range pages.Pieces() {
		from, to := pages.Offsets(piece)
		writes = append(writes, p2p.Piece{Local: w.source, LocalOffset: from, Remote: keys["destination"], RemoteOffset: to, Len: pages.Size})
		reads = append(reads, p2p.Piece{Local: w.destination, LocalOffset: to, Remote: keys["source"], RemoteOffset: from, Len: pages.Size})
	}
	return errors.Join(
		peer.Write(ctx, writes...),
		peer.Notify(ctx, []byte("written")),
		peer.Read(ctx, reads...),
		w.check("read", pages, readSeed),
		w.LoadSource(message, w.source.Span(), sentSeed),
		peer.Send(ctx, p2p.Tagged(sentSeed), w.source.Span().Slice(0, message.Size)),
	)
}
