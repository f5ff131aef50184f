//go:build cgo && gpu

package vendors

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/testutil"
)

// finding is what a new process makes of a backend or a collective library.
type finding struct {
	Reason string
	Broken bool
	UUIDs  []string
	On     map[device.Capability]bool
	Off    map[device.Capability]string
}

type findings struct {
	Chosen              string
	Backends, Libraries map[string]finding
}

func findingOf(capabilities map[device.Capability]device.Support, err error) finding {
	f := finding{On: map[device.Capability]bool{}, Off: map[device.Capability]string{}}
	if err != nil {
		f.Reason, f.Broken = err.Error(), !errors.Is(err, errs.ErrNotSupported)
	}
	for c, support := range capabilities {
		f.On[c], f.Off[c] = support.Supported, support.Reason
	}
	return f
}

func surveyBackend(name string) finding {
	infos, err := device.List(name)
	if err != nil {
		return findingOf(nil, err)
	}
	dev, err := device.Open(name, 0, device.Options{})
	if err != nil {
		return findingOf(nil, err)
	}
	f := findingOf(dev.Capabilities(), dev.Close())
	for _, info := range infos {
		f.UUIDs = append(f.UUIDs, info.UUID)
	}
	return f
}

func survey(context.Context) error {
	all := findings{Chosen: backends.Backend(func(string, error) {}).Name(), Backends: map[string]finding{}, Libraries: map[string]finding{}}
	for _, name := range device.Backends() {
		all.Backends[name] = surveyBackend(name)
	}
	for _, library := range ccl.Libraries() {
		all.Libraries[library.Name] = findingOf(library.Capabilities, library.Err)
	}
	return json.NewEncoder(os.Stdout).Encode(all)
}

func surveyOf(t *testing.T, env []string, more ...string) (all findings) {
	output := testutil.Start(t, "survey", append(env, more...)).Finish(0)
	require.NoError(t, json.Unmarshal([]byte(output), &all), output)
	return all
}

// working lists the backends, but for the host, that have devices.
func (f findings) working() (names []string) {
	for _, d := range vendors() {
		if f.Backends[d.Name()].Reason == "" {
			names = append(names, d.Name())
		}
	}
	return names
}
