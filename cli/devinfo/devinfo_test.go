package devinfo

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cli/cmdline"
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
	status, stdout, stderr := devinfo("--all")
	require.Equal(t, cmdline.Done, status, stderr)
	for _, line := range []string{
		`cards:0 +Card\\x1b\[2J\\tX\\n +80 GiB +0000:1a:00.0 +GPU-1`,
		`cards:0-1, host:0 +yes +\w+ +yes +no +no +yes +yes +no +no +no +yes`,
		`cards:2( +\?){11}`,
		`host +host +built in.*`,
		`host +yes +yes +yes +no +yes +no +yes +yes +yes`,
		`backend +absent +no libabsent.so -> .*`,
		`backend +empty +it finds no devices.*`,
		`device +cards:2 +it fell off the bus`,
		`multicast +cards:0-1, host:0 +a CPU .*`,
		`collectives +absentccl +no libabsentccl.so`,
	} {
		assert.Regexp(t, "(?m)^"+line+"$", stdout)
	}
	assert.NotContains(t, stdout, "\x1b")
}

func TestNoTableIsWiderThanThePageOrLosesText(t *testing.T) {
	cell := rapid.OneOf(rapid.String(), rapid.StringMatching(`([a-z]{1,60} ){0,9}`))
	visible := func(text string) int { return utf8.RuneCountInString(strings.Join(strings.Fields(text), "")) }
	rapid.Check(t, func(t *rapid.T) {
		columns := rapid.IntRange(1, 11).Draw(t, "columns")
		sample, want := table{rows: rapid.SliceOfN(rapid.SliceOfN(cell, columns, columns), 1, 3).Draw(t, "rows")}, 0
		for _, cell := range slices.Concat(sample.rows...) {
			want += visible(shown(cell))
		}
		text := sample.render(new(page).paint)
		assert.Equal(t, want, visible(text))
		for line := range strings.SplitSeq(text, "\n") {
			assert.LessOrEqual(t, utf8.RuneCountInString(line), pageWidth)
		}
	})
}

func TestAnyTextMakesAValidLabel(t *testing.T) {
	const valid = `^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[-a_. =\n]{0,99}`))
	rapid.Check(t, func(t *rapid.T) {
		l := labels{}
		l.set(text.Draw(t, "subject"), "product", text.Draw(t, "value"))
		for name, value := range l {
			assert.Regexp(t, valid, name)
			assert.Regexp(t, valid+"|^$", value)
			assert.True(t, strings.HasSuffix(name, "product"), name)
		}
	})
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
