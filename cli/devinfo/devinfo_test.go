package devinfo

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cmdline"
)

// fakeBackend lists what it is told to. Its last device cannot be opened.
type fakeBackend struct {
	name  string
	infos []driver.Info
	err   error
}

func (b fakeBackend) Name() string { return b.name }

func (b fakeBackend) Devices() ([]driver.Info, error) { return b.infos, b.err }

func (b fakeBackend) Open(index int) (driver.Device, error) {
	if index == len(b.infos)-1 {
		return nil, errs.New(errs.ErrDeviceLost, "it fell off the bus")
	}
	return host.Driver().Open(0)
}

type missingLibrary struct{ ccldriver.Driver }

func (missingLibrary) Name() string { return "absentccl" }

func (missingLibrary) Backend() string { return "absent" }

func (missingLibrary) Probe() (ccldriver.Library, error) {
	return ccldriver.Library{}, errors.New("no libabsentccl.so")
}

func init() {
	card := driver.Info{Name: "Card\x1b[2J\tX\n", UUID: "GPU-1", BusID: device.BusID{Bus: 0x1a}, Memory: 80 << 30, DriverVersion: "1.2"}
	driver.Register(fakeBackend{name: "cards", infos: []driver.Info{card, card, {Name: "Broken"}}})
	driver.Register(fakeBackend{name: "absent", err: errs.New(errs.ErrNotSupported, "no libabsent.so")})
	driver.Register(fakeBackend{name: "empty"})
	ccldriver.Register(missingLibrary{})
}

func devinfo(args ...string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	command := newCommand()
	command.SetOut(&out)
	command.SetErr(&errOut)
	status = cmdline.Run(command, args)
	return status, out.String(), errOut.String()
}

func TestTables(t *testing.T) {
	status, stdout, stderr := devinfo()
	require.Equal(t, cmdline.Done, status, stderr)
	for _, line := range []string{
		`cards:0 +Card\\x1b\[2J\\tX\\n +80 GiB +0000:1a:00.0 +GPU-1`,
		`host:0 .*host_register .*vmm`,
		`host +host +built in.* mem_alloc register safe_abort window_register`,
		`backend +absent +.*no libabsent.so`,
		`backend +empty +.*no devices`,
		`device +cards:2 +.*it fell off the bus`,
		`cards:0-1 +1\.2 .*host_register .*vmm`,
		`multicast +cards:0-1, host:0.* +\w.*`,
		`collectives +absentccl +.*no libabsentccl.so`,
	} {
		assert.Regexp(t, "(?m)^"+line+"$", stdout)
	}
	assert.NotContains(t, stdout, "\x1b")
}

func TestTablesOfALargeMachineAreNarrowAndSayEachReasonOnce(t *testing.T) {
	long := strings.Repeat("a reason that goes on ", 9) + "END"
	m := machine{Backends: []backend{{Name: "absent", Reason: "no library in /" + strings.Repeat("deep/", 40)}}}
	for _, name := range []string{"cuda", "maca"} {
		b := backend{Name: name}
		for index := range 8 {
			all := capabilities{}
			for c := range strings.FieldsSeq("batch_copy dmabuf host_register ipc kernels managed_memory peer_access stream_values vmm") {
				all[device.Capability(c)] = device.Support{Supported: true}
			}
			all[device.CapMulticast] = device.Support{Supported: index == 2, Reason: long}
			b.Devices = append(b.Devices, accelerator{
				Index: index, Name: "A Card With A Very Long Name 80GB HBM3 Server Edition", UUID: "GPU-" + strings.Repeat("0", 36),
				BusID: device.BusID{Bus: 1}, Memory: 80 << 30, DriverVersion: "13.2", Capabilities: all,
			})
		}
		m.Backends = append(m.Backends, b)
	}
	var out strings.Builder
	require.NoError(t, printTables(&out, m))
	for line := range strings.Lines(out.String()) {
		assert.LessOrEqual(t, len(strings.TrimSuffix(line, "\n")), 100, line)
	}
	assert.Equal(t, 1, strings.Count(out.String(), "END"))
	assert.Equal(t, 16, strings.Count(out.String(), m.Backends[1].Devices[0].UUID))
	assert.Regexp(t, `(?m)^cuda:0-1,3-7 +13\.2 +batch_copy`, out.String())
}

// object decodes JSON by its keys, not by the types that wrote it.
type object map[string]json.RawMessage

func decode[T object | []object](t *testing.T, text []byte) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(text, &value))
	return value
}

func byName(t *testing.T, list []byte) map[string]object {
	t.Helper()
	named := map[string]object{}
	for _, item := range decode[[]object](t, list) {
		named[strings.Trim(string(item["name"]), `"`)] = item
	}
	return named
}

func TestJSON(t *testing.T) {
	status, stdout, stderr := devinfo("--json")
	require.Equal(t, cmdline.Done, status, stderr)
	document := decode[object](t, []byte(stdout))
	backends, libraries := byName(t, document["backends"]), byName(t, document["collectives"])
	cards := decode[[]object](t, backends["cards"]["devices"])
	require.Len(t, cards, 3)
	abilities := decode[object](t, cards[0]["capabilities"])

	for _, c := range []struct {
		in        object
		key, want string
	}{
		{document, "schema", `1`},
		{backends["absent"], "available", `false`},
		{backends["absent"], "devices", `[]`},
		{backends["host"], "available", `true`},
		{cards[0], "name", `"Card\u001b[2J\tX\n"`},
		{cards[0], "bus_id", `"0000:1a:00.0"`},
		{cards[0], "driver_version", `"1.2"`},
		{cards[0], "memory", `85899345920`},
		{cards[2], "bus_id", `""`},
		{cards[2], "capabilities", `{}`},
		{abilities, "vmm", `{"supported":true}`},
		{decode[object](t, abilities["multicast"]), "supported", `false`},
		{libraries["absentccl"], "available", `false`},
		{libraries["absentccl"], "capabilities", `{}`},
		{libraries["host"], "available", `true`},
		{decode[object](t, libraries["host"]["capabilities"]), "window_register", `{"supported":true}`},
	} {
		assert.JSONEq(t, c.want, string(c.in[c.key]), c.key)
	}
	assert.Contains(t, string(backends["absent"]["reason"]), "no libabsent.so")
	assert.Contains(t, string(cards[2]["reason"]), "it fell off the bus")
	assert.Contains(t, string(abilities["multicast"]), `"reason"`)
	assert.Contains(t, string(libraries["absentccl"]["reason"]), "no libabsentccl.so")
	assert.Contains(t, string(libraries["host"]["version"]), "built in")
}

func TestBadUsage(t *testing.T) {
	for _, arg := range []string{"--jsno", "--json=maybe", "everything"} {
		status, stdout, stderr := devinfo(arg)
		assert.Equal(t, cmdline.BadUsage, status)
		assert.Empty(t, stdout)
		assert.Regexp(t, `^devinfo: .*`+strings.TrimPrefix(arg, "--json=")+`.*\n$`, stderr)
	}
}
