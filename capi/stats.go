package capi

// #include "entry.h"
import "C"

import "github.com/halyard/halyard/p2p"

func addTotals(into *C.halyard_stats, totals p2p.Totals) {
	into.transfers += C.uint64_t(totals.Transfers)
	into.errors += C.uint64_t(totals.Errors)
	into.bytes_out += C.uint64_t(totals.BytesOut)
	into.bytes_in += C.uint64_t(totals.BytesIn)
}

//export goEngineStats
func goEngineStats(handle C.halyard_engine, name *C.char, into *C.halyard_stats) C.halyard_status {
	return guardFill(handle, into, func(e *engine) error {
		only := p2p.Transport(goString(name))
		if only != "" && only != p2p.SHM && only != p2p.TCP && only != p2p.OFI {
			return invalid("the transport is %q, not shm, tcp or ofi", only)
		}
		*into = C.halyard_stats{size: into.size}
		for transport, totals := range e.p2p.Stats().Transports {
			if only == "" || transport == only {
				addTotals(into, totals)
			}
		}
		return nil
	})
}

//export goPeerStats
func goPeerStats(handle C.halyard_peer, into *C.halyard_stats) C.halyard_status {
	return guardInfo(handle, into, func(p *peer) {
		*into = C.halyard_stats{size: into.size}
		addTotals(into, p.latest.Load().Stats())
	})
}
