package devinfo

import (
	"maps"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

// machine is all that devinfo reports, and the schema of its JSON.
type machine struct {
	Schema    int       `json:"schema"`
	Backends  []backend `json:"backends"`
	Libraries []library `json:"collectives"`
}

type backend struct {
	Name      string        `json:"name"`
	Available bool          `json:"available"`
	Reason    string        `json:"reason,omitempty"`
	Devices   []accelerator `json:"devices"`
}

type accelerator struct {
	Index         int          `json:"index"`
	Name          string       `json:"name"`
	UUID          string       `json:"uuid"`
	BusID         device.BusID `json:"bus_id"`
	Memory        int          `json:"memory"`
	DriverVersion string       `json:"driver_version"`
	Reason        string       `json:"reason,omitempty"` // why it cannot be used
	Capabilities  capabilities `json:"capabilities"`
}

type library struct {
	Name         string       `json:"name"`
	Backend      string       `json:"backend"`
	Available    bool         `json:"available"`
	Reason       string       `json:"reason,omitempty"`
	Version      string       `json:"version"`
	Capabilities capabilities `json:"capabilities"`
}

type capabilities map[device.Capability]device.Support

func survey() machine {
	m := machine{Schema: 1}
	for _, name := range device.Backends() {
		m.Backends = append(m.Backends, surveyBackend(name))
	}
	for _, found := range ccl.Libraries() {
		l := library{
			Name: found.Name, Backend: found.Backend, Available: found.Err == nil, Reason: reason(found.Err),
			Version: found.Version, Capabilities: capabilities{},
		}
		maps.Copy(l.Capabilities, found.Capabilities)
		m.Libraries = append(m.Libraries, l)
	}
	return m
}

func surveyBackend(name string) backend {
	infos, err := device.List(name)
	b := backend{Name: name, Available: len(infos) > 0, Reason: reason(err), Devices: []accelerator{}}
	if err == nil && !b.Available {
		b.Reason = "it finds no devices"
	}
	for index, info := range infos {
		a := accelerator{
			Index: index, Name: info.Name, UUID: info.UUID, BusID: info.BusID, Memory: info.Memory,
			DriverVersion: info.DriverVersion, Capabilities: capabilities{},
		}
		dev, err := device.Open(name, index, device.Options{})
		if err == nil {
			a.Capabilities = dev.Capabilities()
			err = dev.Close()
		}
		a.Reason = reason(err)
		b.Devices = append(b.Devices, a)
	}
	return b
}

func reason(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
