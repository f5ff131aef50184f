package devinfo

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/inventory"
)

func TestMain(m *testing.M) {
	conformance.Serve(driver.Registered()...)
	inventory.Serve()
	m.Run()
}

func TestCheckReportsAsJSONWithProgress(t *testing.T) {
	status, stdout, stderr := devinfo("check", "--backend", "host", "--run", "copy/fill|ipc/share", "--require", "vmm", "--json")
	require.Equal(t, cmdline.Done, status, stderr)
	document := decode[object](t, []byte(stdout))
	for key, want := range map[string]string{"schema": "1", "passed": "2", "failed": "0", "skipped": "1", "backend": `"host"`} {
		assert.JSONEq(t, want, string(document[key]), key)
	}
	cases := byName(t, document["cases"])
	assert.JSONEq(t, `"pass"`, string(cases["copy/fill"]["status"]))
	assert.JSONEq(t, `""`, string(cases["copy/fill"]["reason"]))
	assert.JSONEq(t, `"skip"`, string(cases["ipc/share"]["status"]))
	assert.Contains(t, string(cases["ipc/share"]["reason"]), "ipc is off")
	assert.Len(t, decode[[]object](t, document["devices"]), 1)
	assert.Regexp(t, `^checking backend host\npass +copy/fill .*\nskip +ipc/share .*\npass +require/vmm .*\n$`, stderr)
}

func TestCheckRunsAndNamesTheCollectiveLibrary(t *testing.T) {
	args := []string{"check", "--backend", "host", "--run", "ccl/barrier", "--require", "collectives,fp8"}
	status, stdout, _ := devinfo(args...)
	assert.Equal(t, cmdline.Failed, status)
	assert.Regexp(t, `collectives: host built in.*; ranks: 4\nfail require/fp8: fp8 is off in host.*\n2 passed, 1 failed`, stdout)
	_, stdout, _ = devinfo(append(args, "--json")...)
	library := decode[object](t, decode[object](t, []byte(stdout))["collectives"])
	assert.JSONEq(t, `"host"`, string(library["name"]))
	assert.JSONEq(t, `4`, string(library["ranks"]))
}

func TestCheckFailsWithoutARequiredCapability(t *testing.T) {
	t.Setenv("HALYARD_BACKEND", "host")
	path := filepath.Join(t.TempDir(), "report.xml")
	status, stdout, stderr := devinfo("check", "--run", "multicast/write", "--require", "vmm,multicast", "--junit", path)
	assert.Equal(t, cmdline.Failed, status)
	assert.Contains(t, stderr, "checking backend host, from HALYARD_BACKEND")
	assert.Contains(t, stdout, "fail require/multicast: multicast is off on device 0")
	assert.Contains(t, stdout, "1 passed, 1 failed, 1 skipped")
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(written), `tests="3" failures="1" errors="0" skipped="1"`)
}

func TestCheckListsTheSelectedCases(t *testing.T) {
	status, stdout, _ := devinfo("check", "--backend", "host", "--run", "^multicast/", "--list")
	assert.Zero(t, status)
	assert.Equal(t, "multicast/write\nmulticast/one-process\n", stdout)
	_, _, stderr := devinfo("check", "--list", "--json")
	assert.Contains(t, stderr, "neither --json nor --junit")
}

func TestCheckSaysWhatNamedAnUnknownBackend(t *testing.T) {
	t.Setenv("HALYARD_BACKEND", "tpu")
	_, _, stderr := devinfo("check")
	assert.Contains(t, stderr, `HALYARD_BACKEND: there is no backend "tpu"`)
	_, _, stderr = devinfo("check", "--backend", "npu")
	assert.Contains(t, stderr, `"npu" for "--backend" flag: want one of`)
}

func TestCheckFailsABackendWithoutAWorkingDevice(t *testing.T) {
	t.Setenv("HALYARD_BACKEND", "")
	for backend, reason := range map[string]string{"absent": "no libabsent.so", "empty": "no device", "": "the same UUID"} {
		status, stdout, stderr := devinfo("check", "--backend", backend)
		assert.Equal(t, cmdline.Failed, status)
		assert.Regexp(t, "fail device/list: .*"+reason, stdout)
		assert.Equal(t, backend == "", strings.Contains(stderr, "checking backend cards, the first with a GPU"), stderr)
	}
}

func TestCheckRefusesBadUsage(t *testing.T) {
	for _, args := range [][]string{
		{"--run", "("}, {"--run", "nothing"}, {"--require", "telepathy"}, {"--backend", "abacus"}, {"--timeout", "0s"}, {"extra"},
	} {
		status, stdout, stderr := devinfo(append([]string{"check"}, args...)...)
		assert.Equal(t, cmdline.BadUsage, status, stderr)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, args[len(args)-1])
		assert.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
}

func TestMarkupAndControlCharactersStayTextInJUnit(t *testing.T) {
	const hostile, spelled = "<b a=\"&\">]]>\x1b\x00", `<b a="&">]]>\x1b\x00`
	var out strings.Builder
	require.NoError(t, writeJUnit(&out, conformance.Report{
		Backend: hostile, Devices: []conformance.Device{{Name: hostile}},
		Cases: []conformance.Case{{Name: "a", Status: conformance.Fail, Reason: hostile + "\nmore"}},
	}))
	var suite junitSuite
	require.NoError(t, xml.Unmarshal([]byte(out.String()), &suite))
	assert.Equal(t, "conformance."+spelled, suite.Name)
	assert.Contains(t, suite.Properties, junitProperty{"device_0", spelled})
	assert.Equal(t, &junitReason{Message: spelled, Text: spelled + "\nmore"}, suite.Cases[0].Failure)
}
