package job

import (
	"cmp"
	"errors"
	"hash/crc32"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cluster/launchenv"
)

// An address without a port gets one of these, by the job's identity. They lie
// below the ports that Linux hands out by itself.
const firstPort, portCount = 20000, 9000

const (
	howToPassAddress = `
  mpirun (Open MPI):  mpirun -x HALYARD_ADDRESS=FIRST_HOST ...
  mpiexec (MPICH):    mpiexec -genv HALYARD_ADDRESS FIRST_HOST ...
  Kubernetes:         JOB-0.SERVICE, with a headless Service as the pods' subdomain`
	howToPassSecret = `
  first:              export HALYARD_SECRET=$(head -c 32 /dev/urandom | base64)
  mpirun (Open MPI):  mpirun -x HALYARD_SECRET ...
  mpiexec (MPICH):    mpiexec -genvall ... (the default)
  srun:               srun --export=ALL ... (the default)
  torchrun:           export the same value on every machine before torchrun
  Kubernetes:         env: [{name: HALYARD_SECRET, valueFrom: {secretKeyRef: {name: halyard, key: secret}}}]`
)

// spansMachines decides for a job that was given no address. Where the launcher names
// rank 0's host but not the machines, as in pods with RANK and WORLD_SIZE, the ranks meet
// there. Without a secret they can only be one machine's, so it must be this one.
func spansMachines(place launchenv.Place, secret string) bool {
	if place.LocalSize > 0 {
		return place.LocalSize < place.Size
	}
	host := place.Leader.Host
	return host != "" && !isLoopback(host) && (secret != "" || !isOwn(host))
}

// hubAddress completes the address that the user gave, or else the launcher.
func hubAddress(given string, place launchenv.Place, cfg config) (string, error) {
	variable := addressVariable
	if given == "" {
		given, variable = place.Leader.Host, place.Leader.Variable
	}
	if given == "" {
		return "", invalid("the job spans machines (%s), and %s; name its host in %s:%s",
			cfg.origin, cmp.Or(place.Leader.Doubt, "the launcher does not say where rank 0 is"), addressVariable, howToPassAddress)
	}
	host, port, err := checkAddress(given, variable, cfg.secret)
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(host, strconv.Itoa(cmp.Or(port, defaultPort(cfg.identity)))), nil
}

func defaultPort(identity string) int {
	return firstPort + int(crc32.ChecksumIEEE([]byte(identity))%portCount)
}

// checkAddress returns port 0 if there is none.
func checkAddress(address, variable, secret string) (host string, port int, err error) {
	host, port, ok := splitAddress(address)
	switch {
	case !ok:
		return "", 0, invalid("the address (%s) %s is not HOST or HOST:PORT, with a port from 1 to 65535", variable, input.Quote(address))
	case secret == "" && !isLoopback(host):
		return "", 0, invalid("the ranks meet at %s (%s), over the network, so all need one secret in %s:%s", host, variable, secretVariable, howToPassSecret)
	default:
		return host, port, nil
	}
}

// Errors show a host whole, so it is no longer than what they may quote.
var hostName = regexp.MustCompile(`^[\w.-]{1,200}$`)

// splitAddress returns port 0 if there is none.
func splitAddress(address string) (host string, port int, ok bool) {
	host = strings.Trim(address, "[]")
	if _, err := netip.ParseAddr(host); err != nil && strings.Contains(address, ":") {
		var text string
		host, text, _ = net.SplitHostPort(address) // the port is then empty
		number, err := strconv.ParseUint(text, 10, 16)
		port = int(number)
		if err != nil || port == 0 {
			return "", 0, false
		}
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return host, port, ip.Zone() == "" || hostName.MatchString(ip.Zone())
	}
	return strings.ToLower(host), port, hostName.MatchString(host)
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || ip.IsLoopback()
}

// isOwn reports whether the host is this machine's name or one of its addresses.
func isOwn(host string) bool {
	ip := net.ParseIP(strings.Trim(host, "[]"))
	if ip == nil {
		own, _ := os.Hostname()
		own, _, _ = strings.Cut(own, ".")
		host, _, _ = strings.Cut(host, ".")
		return strings.EqualFold(host, own)
	}
	addresses, _ := net.InterfaceAddrs() // with none, a secret is asked for
	return ip.IsUnspecified() || slices.ContainsFunc(addresses, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

// listenTCP opens the hub's port. A name gets every interface, since a machine may
// resolve its own to loopback; so does an address that only leads here, as a NAT's does.
func listenTCP(address string) (net.Listener, error) {
	host, port, _ := net.SplitHostPort(address)
	if _, err := netip.ParseAddr(host); err == nil || isLoopback(host) {
		if listener, err := net.Listen("tcp", address); !errors.Is(err, unix.EADDRNOTAVAIL) || isLoopback(host) {
			return listener, err
		}
	}
	return net.Listen("tcp", ":"+port)
}

// hostOf returns the zero address for a Unix socket.
func hostOf(address net.Addr) netip.Addr {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}
