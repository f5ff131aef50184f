package p2p

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Transport names a way to connect two engines. It is a string: "auto", "shm", "tcp" or "ofi".
type Transport = netconn.Transport

// The transports.
const (
	// Auto chooses for each peer: SHM if that connects, then OFI if both ends have a real
	// RDMA NIC, and else TCP.
	Auto Transport = netconn.Auto
	SHM  Transport = netconn.SHM
	TCP  Transport = netconn.TCP
	// OFI is RDMA through libfabric, and needs the build tag ofi; see docs/rdma.md.
	OFI Transport = netconn.OFI
)

// preference is the order in which Auto tries the transports.
var preference = netconn.Transports[1:]

// Options tunes an engine. The zero value serves peers on this machine.
type Options struct {
	// Name is what peers call this engine, in at most 255 bytes. It need not be unique.
	Name string
	// Listen is a host, a host and a port, or ":port" (HALYARD_LISTEN; default
	// 127.0.0.1). Without a port, a free one is taken.
	Listen string
	// Advertise is the host, and perhaps the port, that peers should dial
	// (HALYARD_ADVERTISE; default: where the engine listens).
	Advertise string
	// Transport, unless it is Auto, is the only one that the engine connects or accepts
	// on (HALYARD_TRANSPORT; default Auto).
	Transport Transport
	// SocketDir is a folder through which engines in different network namespaces reach
	// each other on SHM (HALYARD_SOCKET_DIR).
	SocketDir string
	// NIC lists the devices that OFI may use, such as "mlx5_0,mlx5_1". It takes the one
	// nearest to Near (HALYARD_NIC; default: those on the machine's fabric).
	NIC string
	// Near is the accelerator whose memory OFI will move (default: that of the first
	// region on one, if it is registered before the first connection).
	Near device.BusID
	// Secret is what [Engine.Dial] must know to reach this engine (default: a random one).
	// White space around it, at either end of the connection, does not count.
	Secret string
	// TLS, if set, encrypts TCP. It serves both to listen and to dial.
	TLS *tls.Config
	// Forbid lists direct paths by which peers may not reach this engine's memory.
	Forbid []Path

	// QueueSize is the room in [Engine.Completions] (default 4096).
	QueueSize int
	// ConnectTimeout bounds a connection's set-up, at both ends (default 5 seconds).
	ConnectTimeout time.Duration
	// PeerTimeout is how long a peer may stay silent while work depends on it, before it
	// is lost (default 30 seconds). On TCP and OFI it also bounds the silence of an idle
	// peer's machine.
	PeerTimeout time.Duration
	// CloseTimeout is how long a Close waits before it returns [errs.ErrBusy] (default 5 seconds).
	CloseTimeout time.Duration
	// Logger hears of peers and refused connections. Without one, only a NIC that cannot be
	// used is logged, to [slog.Default].
	Logger *slog.Logger
}

// complete fills in what is unset, and checks the result.
func (o Options) complete() (Options, error) {
	o.Listen = setting(o.Listen, "HALYARD_LISTEN")
	o.Advertise = setting(o.Advertise, "HALYARD_ADVERTISE")
	o.Transport = netconn.ParseTransport(setting(string(o.Transport), "HALYARD_TRANSPORT"))
	o.SocketDir = setting(o.SocketDir, "HALYARD_SOCKET_DIR")
	o.NIC = setting(o.NIC, "HALYARD_NIC")
	o.Secret = cmp.Or(o.Secret, rand.Text())
	o.Forbid = slices.Clone(o.Forbid)
	o.QueueSize = cmp.Or(o.QueueSize, 4096)
	o.ConnectTimeout = cmp.Or(o.ConnectTimeout, 5*time.Second)
	o.PeerTimeout = cmp.Or(o.PeerTimeout, 30*time.Second)
	o.CloseTimeout = cmp.Or(o.CloseTimeout, lifetime.DefaultTimeout)
	o.Logger = cmp.Or(o.Logger, noLogger)
	for _, path := range o.Forbid {
		if !slices.Contains(directPaths, path) {
			return o, invalid("only the paths %q can be forbidden, not %s", directPaths, input.Quote(string(path)))
		}
	}
	switch {
	case !slices.Contains(netconn.Transports, o.Transport):
		return o, invalid("the transport %s is none of auto, shm, tcp and ofi", o.citeTransport())
	case o.QueueSize < 0 || min(o.ConnectTimeout, o.PeerTimeout, o.CloseTimeout) < 0:
		return o, invalid("a timeout or the queue's size is negative")
	default:
		return o, checkName(o.Name)
	}
}

var noLogger = slog.New(slog.DiscardHandler)

// warner is for what a person must see.
func (o *Options) warner() *slog.Logger {
	if o.Logger == noLogger {
		return slog.Default()
	}
	return o.Logger
}

// setting returns the option, or else the variable.
func setting(option, variable string) string {
	return cmp.Or(input.Clean(option), input.Clean(os.Getenv(variable)))
}

// citeTransport names the transport for an error, and the variable if that chose it.
func (o *Options) citeTransport() string {
	quoted := input.Quote(string(o.Transport))
	if string(o.Transport) == input.Keyword(os.Getenv("HALYARD_TRANSPORT")) {
		return quoted + " (HALYARD_TRANSPORT)"
	}
	return quoted
}

func (o *Options) allows(t Transport) bool { return o.Transport == Auto || o.Transport == t }

func checkName(name string) error {
	if len(name) > wire.MaxText {
		return invalid("a name of %d bytes is over the limit of %d", len(name), wire.MaxText)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}

// wrap says in which call err happened.
func wrap(op string, err error) error { return errs.Wrap(op, "", err) }
