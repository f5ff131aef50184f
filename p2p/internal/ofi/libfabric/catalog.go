//go:build cgo && ofi

package libfabric

/*
#include "fabric.h"
*/
import "C"

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p/internal/ofi/nic"
)

// Catalog is every way in which the library can make a reliable-datagram endpoint with
// messages and RMA, the best first.
type Catalog struct {
	Offers  []nic.Offer
	library *Library
	infos   []*C.struct_fi_info // one for each offer
	lists   []*C.struct_fi_info
}

// Catalog asks the providers. It is no error if none answers.
func (l *Library) Catalog() (*Catalog, error) {
	c, capabilities := &Catalog{library: l}, []C.uint64_t{0}
	if l.Version >= withDMABuf {
		capabilities = []C.uint64_t{C.FI_HMEM, 0}
	}
	for _, wanted := range capabilities {
		var list *C.struct_fi_info
		switch result := C.hy_getinfo(&l.c, C.uint32_t(min(l.Version, withDMABuf)), wanted, &list); result {
		case 0:
			c.add(list)
		case -C.FI_ENODATA:
		default:
			c.Close()
			return nil, l.failure("fi_getinfo", result)
		}
	}
	return c, nil
}

func (c *Catalog) add(list *C.struct_fi_info) {
	c.lists = append(c.lists, list)
	for info := list; info != nil; info = info.next {
		if C.GoString(info.fabric_attr.name) == "efa-direct" { // drops a message that finds no receive
			continue
		}
		offer := nic.Offer{Provider: C.GoString(info.fabric_attr.prov_name), Name: C.GoString(info.domain_attr.name), IP: sourceOf(info)}
		if pci := C.hy_pci(info); pci != nil {
			offer.BusID = device.BusID{Domain: uint32(pci.domain_id), Bus: uint8(pci.bus_id), Device: uint8(pci.device_id), Function: uint8(pci.function_id)}
		}
		c.Offers, c.infos = append(c.Offers, offer), append(c.infos, info)
	}
}

func sourceOf(info *C.struct_fi_info) netip.Addr {
	switch at := info.src_addr; {
	case at == nil:
	case info.addr_format == C.FI_SOCKADDR_IN:
		return netip.AddrFrom4((*unix.RawSockaddrInet4)(at).Addr)
	case info.addr_format == C.FI_SOCKADDR_IN6:
		return netip.AddrFrom16((*unix.RawSockaddrInet6)(at).Addr)
	}
	return netip.Addr{}
}

// Close frees the catalog, which outlives the endpoints that were opened from it.
func (c *Catalog) Close() {
	for _, list := range c.lists {
		C.hy_freeinfo(&c.library.c, list)
	}
	*c = Catalog{library: c.library}
}
