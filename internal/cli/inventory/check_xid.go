package inventory

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
)

// Xid is a kind of error that NVIDIA's driver has reported for a GPU.
type Xid struct {
	BusID device.BusID `json:"bus_id"`
	Code  int          `json:"code"`
	Count int          `json:"count"`

	nonfatal int // how many of them the log calls so, as it does an NVLink's lesser errors
}

// passingXids leave the GPU in working order: NVIDIA's catalog says to ignore them or to restart
// the program. 45 follows another event or a kill, and 154 announces what NVML shows while it lasts.
var passingXids = []int{
	8, 11, 13, 14, 25, 31, 32, 37, 38, 39, 40, 41, 43, 44, 45, 60, 63, 66, 67, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86,
	88, 89, 92, 93, 94, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 106, 107, 108, 121, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135,
	137, 139, 141, 152, 153, 154, 157, 160, 161,
}

var xidMeanings = map[int]string{
	48: "a double-bit ECC error", 64: "row remapping failed", 74: "an NVLink error", 79: "it fell off the bus",
	95: "an uncontained memory error", 109: "a context switch timed out", 119: "its firmware timed out", 120: "a firmware error",
}

// checkXids joins the events that NVML gave just now with the past ones, which only the kernel's log has.
func (m *Machine) checkXids() {
	backend := nvmlBackend()
	if !m.options.covers(backend) || m.options.Depth == SysfsOnly {
		return
	}
	var err error
	m.Xids, err = readKernelXids(filepath.Join(m.devFolder(), "kmsg"))
	if err != nil && len(m.cardsOf(backend)) > 0 {
		cause := fmt.Sprintf("past events are unknown, since the kernel's log cannot be read (%v)", err)
		m.note(Finding{What: XidSubject, Cause: cause, Remedy: "run as root, or give the container /dev/kmsg and CAP_SYSLOG"}, "this process")
	}
	for _, card := range m.Cards {
		for i := 0; card.NVML != nil && i < len(card.NVML.Xids); i++ {
			if code := card.NVML.Xids[i]; indexOfXid(m.Xids, card.BusID, code) < 0 {
				m.Xids = append(m.Xids, Xid{BusID: card.BusID, Code: code, Count: 1})
			}
		}
	}
	for _, xid := range m.Xids {
		where, cause := []string{xid.BusID.String()}, fmt.Sprint("the driver reported Xid ", xid.Code)
		if i := slices.IndexFunc(m.Cards, func(c *Card) bool { return c.BusID == xid.BusID }); i >= 0 {
			where = m.Cards[i].Labels()
		}
		if meaning := xidMeanings[xid.Code]; meaning != "" {
			cause += ": " + meaning
		}
		if slices.Contains(passingXids, xid.Code) || xid.nonfatal == xid.Count {
			m.note(Finding{What: XidSubject, Cause: cause + ", after which a GPU goes on working"}, where...)
		} else {
			m.problem(XidSubject, cause, resetCard+"; after a reset, dmesg -C clears this", where...)
		}
	}
}

func indexOfXid(xids []Xid, id device.BusID, code int) int {
	return slices.IndexFunc(xids, func(x Xid) bool { return x.BusID == id && x.Code == code })
}

// A record is "priority,number,time,flags;text". Only the kernel's own have a priority below 8.
var (
	xidRecord = regexp.MustCompile(`^[0-7],[^;]*;NVRM: Xid \((?:PCI:)?([[:xdigit:]:]+)(\.[0-7])?[^)]*\): (\d{1,4})\b`)
	// The program's name comes earlier in the record, and cannot pass for this end of it.
	nonfatalRecord = regexp.MustCompile(` Nonfatal +XC\d +i\d +Link +-?\d+ \([[:xdigit:]x ]+\)\s*$`)
	loadRecord     = regexp.MustCompile(`^[0-7],[^;]*;NVRM: loading NVIDIA`)
)

// readKernelXids returns the events since the driver was loaded, or the log was cleared.
// It does without package os, which would wait for the next record.
func readKernelXids(path string) (xids []Xid, err error) {
	const mostBytes, mostKinds = 64 << 20, 256
	log, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(log)                    //nolint:errcheck // it was only read
	_, _ = unix.Seek(log, 0, unix.SEEK_DATA) // past what dmesg -C has cleared
	buffer, kept := make([]byte, 64<<10), 0
	for total := 0; total < mostBytes; {
		n, err := unix.Read(log, buffer[kept:])
		switch {
		case errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EINTR): // EPIPE: the oldest records were overwritten
			total += len(buffer)
			continue
		case errors.Is(err, unix.EAGAIN) || err == nil && n == 0:
			return xids, nil
		case err != nil:
			return xids, err
		}
		total += n
		text := buffer[:kept+n]
		end := bytes.LastIndexByte(text, '\n') + 1
		for line := range bytes.Lines(text[:end]) {
			if bytes.Contains(line, []byte("NVRM: ")) {
				xids = withRecord(xids, line)
				xids = xids[max(0, len(xids)-mostKinds):]
			}
		}
		kept = copy(buffer, text[end:]) % len(buffer) // a line that fills the buffer is no record
	}
	return xids, nil
}

func withRecord(xids []Xid, record []byte) []Xid {
	match := xidRecord.FindSubmatch(record)
	if match == nil {
		if loadRecord.Match(record) {
			return nil
		}
		return xids
	}
	function := match[2]
	if function == nil {
		function = []byte(".0")
	}
	id, err := device.ParseBusID(string(match[1]) + string(function))
	if err != nil {
		return xids
	}
	code, _ := strconv.Atoi(string(match[3])) // the pattern lets only a number pass
	i := indexOfXid(xids, id, code)
	if i < 0 {
		i, xids = len(xids), append(xids, Xid{BusID: id, Code: code})
	}
	xids[i].Count++
	if nonfatalRecord.Match(record) {
		xids[i].nonfatal++
	}
	return xids
}
