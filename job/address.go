package job

import (
	"cmp"
	"errors"
	"hash/crc32"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/launcher"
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

// meetingAddress completes the address that the user gave, or else the launcher.
func meetingAddress(given string, place launcher.Place, inv invitation) (string, error) {
	host, port := place.Host, place.Port
	if given != "" {
		var err error
		if host, port, err = splitAddress(given); err != nil {
			return "", err
		}
	}
	switch {
	case host == "":
		return "", invalid("the job spans machines, and the launcher does not say where rank 0 is; name its host in %s:%s", addressVariable, howToPassAddress)
	case inv.secret == "" && !isLoopback(host):
		return "", invalid("the ranks meet at %s, over the network, so all need one secret in %s:%s", host, secretVariable, howToPassSecret)
	default:
		port = cmp.Or(port, firstPort+int(crc32.ChecksumIEEE([]byte(inv.identity))%portCount))
		return net.JoinHostPort(host, strconv.Itoa(port)), nil
	}
}

// splitAddress returns port 0 if there is none.
func splitAddress(address string) (host string, port int, err error) {
	bare := strings.Trim(address, "[]")
	if _, err := netip.ParseAddr(bare); err == nil || !strings.ContainsAny(address, ":/ ") {
		return bare, 0, nil
	}
	host, text, err := net.SplitHostPort(address)
	number, badPort := strconv.ParseUint(text, 10, 16)
	if err != nil || badPort != nil || host == "" || number == 0 {
		return "", 0, invalid("the address (%s) %q is not HOST or HOST:PORT, with a port from 1 to 65535", addressVariable, address)
	}
	return host, int(number), nil
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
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
