package inventory

import (
	"time"

	"golang.org/x/sys/unix"
)

// Stamp says where and when a report was made, and by what.
type Stamp struct {
	Host    string    `json:"hostname"`
	Time    time.Time `json:"time"`
	Kernel  string    `json:"kernel"`
	Version string    `json:"halyard_version"`
}

func newStamp(version string) Stamp {
	var names unix.Utsname
	_ = unix.Uname(&names) // it fails only for a bad pointer
	return Stamp{
		Host: unix.ByteSliceToString(names.Nodename[:]), Time: time.Now().Truncate(time.Second),
		Kernel: unix.ByteSliceToString(names.Release[:]), Version: version,
	}
}
