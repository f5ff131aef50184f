package topo

import "strings"

// Health is what a card's driver knows of its faults. The counts start when the driver does.
type Health struct {
	UncorrectedErrors int `json:"uncorrected_errors"`
	// RemapPending is true while a bad row or page of memory waits to be taken out of use,
	// and RemapFailed if one could not be.
	RemapPending bool `json:"remap_pending"`
	RemapFailed  bool `json:"remap_failed"`
	// LinkErrors are those of the links to other cards.
	LinkErrors int `json:"link_errors"`
	// Throttled names the faults for which the card lowers its clocks now. A power cap is none.
	Throttled []string `json:"throttled,omitempty"`
	// UnderLoad is true if the card was working for at least half of its last sample period.
	UnderLoad bool `json:"under_load"`
}

// readHealth reads the files of amdgpu. It returns nil for a card that has none of them.
func readHealth(dir folder) *Health {
	ras := dir.in("ras")
	names, _ := ras.list()
	load := dir.text("gpu_busy_percent")
	h := Health{LinkErrors: int(dir.quantity("xgmi_error")), UnderLoad: load != "" && dir.quantity("gpu_busy_percent") >= 50}
	for _, name := range names {
		switch {
		case name == "xgmi_wafl_err_count":
			h.LinkErrors += numbersByName(ras.text(name))["ue"]
		case strings.HasSuffix(name, "_err_count"):
			h.UncorrectedErrors += numbersByName(ras.text(name))["ue"]
		}
	}
	for line := range strings.Lines(ras.text("gpu_vram_bad_pages")) { // "0x00000001 : 0x00001000 : R", for reserved
		line = strings.TrimSpace(line)
		h.RemapPending = h.RemapPending || strings.HasSuffix(line, ": P")
		h.RemapFailed = h.RemapFailed || strings.HasSuffix(line, ": F")
	}
	if overheated(dir.in("hwmon")) {
		h.Throttled = []string{"heat"}
	}
	if len(names) == 0 && load == "" && h.LinkErrors == 0 && h.Throttled == nil {
		return nil
	}
	return &h
}

// overheated compares the sensors of edge, junction and memory with the limits at which the card slows down.
func overheated(monitors folder) bool {
	for _, number := range monitors.numbered("hwmon") {
		dir := monitors.at("hwmon", number)
		for _, sensor := range []string{"temp1", "temp2", "temp3"} {
			if limit := dir.quantity(sensor + "_crit"); limit > 0 && dir.quantity(sensor+"_input") >= limit {
				return true
			}
		}
	}
	return false
}
