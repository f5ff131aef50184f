package inventory

import (
	"fmt"

	"github.com/halyard/halyard/internal/base/format"
)

const resetCard = "drain the node, and reset the card or reboot"

func (m *Machine) checkHealth(card *Card) {
	h, where := card.Health, card.Labels()
	if h == nil {
		return
	}
	if h.UncorrectedErrors > 0 {
		m.problem("ecc", format.Count(h.UncorrectedErrors, "uncorrected ECC error")+" since the driver started", resetCard+"; replace it if they return", where...)
	}
	if h.RemapFailed {
		m.problem("remap", "bad memory could not be taken out of use", "drain the node, and have the card replaced", where...)
	} else if h.RemapPending {
		m.problem("remap", "bad memory waits to be taken out of use", resetCard, where...)
	}
	if h.LinkErrors > 0 {
		m.problem("xgmi", format.Count(h.LinkErrors, "error")+" on the links to other cards", resetCard+"; have the board checked if they return", where...)
	}
	if h.Throttled != nil {
		m.problem("throttle", "its clocks are lowered by "+format.List(h.Throttled), "check the fans, the air flow and the power supplies", where...)
	}
	if card.NVML != nil && card.NVML.Recovery != "" {
		m.problem("xid", fmt.Sprint("after an Xid event, the driver asks for ", card.NVML.Recovery), "drain the node, and do that", where...)
	}
}
