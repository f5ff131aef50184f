package tcp

import (
	"cmp"
	"hash/fnv"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// split reads "host", "host:port" or ":port". An IPv6 host needs brackets only before a port.
func split(address string) (host, port string, err error) {
	if len(address) > wire.MaxText {
		return "", "", errs.New(errs.ErrInvalidArgument, "%s is longer than %d bytes", input.Quote(address), wire.MaxText)
	}
	bare := strings.TrimSuffix(strings.TrimPrefix(address, "["), "]")
	if _, err := netip.ParseAddr(bare); err == nil || !strings.Contains(address, ":") {
		return bare, "", nil
	}
	host, port, err = net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", "", errs.New(errs.ErrInvalidArgument, "%s is not a host, or a host and a port such as 10.0.0.1:7000 or [::1]:7000", input.Quote(address))
	}
	return host, port, nil
}

func listen(address string) (net.Listener, error) {
	host, port, err := split(cmp.Or(address, "127.0.0.1"))
	if err != nil {
		return nil, err
	}
	network := "tcp"
	if ip, _ := netip.ParseAddr(host); ip.Is4() {
		network = "tcp4" // or 0.0.0.0 would take IPv6 too
	}
	return net.Listen(network, net.JoinHostPort(host, cmp.Or(port, "0")))
}

// advertised completes what the user gave with what the listener was bound to.
func advertised(address string, bound netip.AddrPort) (string, error) {
	host, port, err := split(address)
	if err != nil {
		return "", err
	}
	if ip, _ := netip.ParseAddr(host); ip.IsUnspecified() {
		return "", errs.New(errs.ErrInvalidArgument, "peers cannot dial %s", host)
	}
	if host == "" {
		host = outward(bound.Addr().Unmap()).String()
	}
	if port == "" || port == "0" {
		port = strconv.Itoa(int(bound.Port()))
	}
	return net.JoinHostPort(host, port), nil
}

// outward picks the first of the machine's addresses that a wildcard listener serves.
func outward(bound netip.Addr) netip.Addr {
	if !bound.IsUnspecified() {
		return bound
	}
	addresses, _ := net.InterfaceAddrs() // without them, loopback is all that we know
	for _, address := range addresses {
		prefix, _ := netip.ParsePrefix(address.String())
		if ip := prefix.Addr(); ip.IsGlobalUnicast() && (ip.Is4() || bound.Is6()) {
			return ip
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// IsLoopback reports whether an address means something only in its own network namespace.
func IsLoopback(address string) bool {
	host, _, _ := split(address)
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// Network returns a number that differs between network namespaces, and between
// machines. It is 0 where /proc does not tell.
func Network() uint64 {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, linkErr := os.Readlink("/proc/self/ns/net")
	if bootErr != nil || linkErr != nil {
		return 0
	}
	hash := fnv.New64a()
	_, _ = hash.Write(append(boot, namespace...)) // never fails
	return hash.Sum64()
}
