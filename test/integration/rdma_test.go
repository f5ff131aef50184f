//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	passedOnOFI  = regexp.MustCompile(`--- PASS: (Test\w+)/ofi`)
	leftOutOnOFI = regexp.MustCompile(`left out on ofi: ((Test\w+): .*)`)
)

func captured(pattern *regexp.Regexp, group int, output string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(output, -1) {
		found = append(found, match[group])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func succeeds(t *testing.T, dir string, env []string, words ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	quiet := regexp.MustCompile(`(?m)^ *(=== (RUN|NAME)|--- PASS).*\n`)
	require.NoError(t, err, "%s", quiet.ReplaceAll(output, nil))
	return string(output)
}

// passed requires that each of the tests passed on ofi or said why it is left out.
func passed(t *testing.T, tests []string, output string) {
	t.Helper()
	assert.NotRegexp(t, `--- SKIP: Test\w+/ofi`, output)
	assert.Subset(t, slices.Concat(captured(passedOnOFI, 1, output), captured(leftOutOnOFI, 2, output)), tests)
	t.Logf("%d cases passed", len(passedOnOFI.FindAllString(output, -1)))
	for _, line := range captured(leftOutOnOFI, 1, output) {
		t.Log("left out:", line)
	}
}

func onlyOFI(tests []string) string { return "-test.run=^(" + strings.Join(tests, "|") + ")$/^ofi" }

// basics is what the guest runs on the older library, since emulation is slow.
var basics = []string{
	"TestWriteAndReadBack", "TestScatteredPiecesAcrossRegions", "TestEffectsFollowAllTheData", "TestMessagesExpectedAndUnexpected",
	"TestALongMessageTakesThePathOfARead", "TestGrants", "TestARevocationWaitsForItsHolder", "TestEveryWaitEndsWhenThePeerDies", "TestAPeerLeavesMessagesBehind",
}

func TestTheP2PSuiteOverLibfabric(t *testing.T) {
	prefix, image := os.Getenv("LIBFABRIC_PREFIX"), os.Getenv("GUEST_IMAGE")
	require.NotEmpty(t, prefix, "LIBFABRIC_PREFIX must hold libfabric 2; make integration sets it")
	require.NotEmpty(t, image, "GUEST_IMAGE must name what guest/image.sh made; make integration sets it")
	older, newer := "HALYARD_OFI_LIBRARY=libfabric.so.1", "HALYARD_OFI_LIBRARY="+filepath.Join(prefix, "lib/libfabric.so.1")

	built := t.TempDir()
	suite, standIn := filepath.Join(built, "p2p.test"), filepath.Join(built, "standin.so")
	succeeds(t, repository, nil, "go", "test", "-c", "-race", "-tags", "gpu,ofi,integration", "-o", suite, "./p2p")
	succeeds(t, repository, nil, "gcc", "-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", standIn, "p2p/testdata/standin.c")

	// Only running a test shows whether it has cases for ofi, so the first run is of them all.
	var tests []string
	require.True(t, t.Run("tcp on the system's library", func(t *testing.T) {
		output := succeeds(t, repository+"/p2p", []string{older, "HALYARD_NIC=lo"}, suite, "-test.v", "-test.run=/^ofi")
		tests = captured(passedOnOFI, 1, output)
		require.Subset(t, tests, basics)
		passed(t, tests, output)
	}))
	t.Run("verbs in a guest", func(t *testing.T) {
		t.Parallel()
		inGuest(t, image, map[string][]string{older: basics, newer: tests})
	})
	t.Run("the rest", func(t *testing.T) {
		t.Parallel()
		t.Run("tcp on conda-forge's library", func(t *testing.T) {
			passed(t, tests, succeeds(t, repository+"/p2p", []string{newer, "HALYARD_NIC=lo"}, suite, "-test.v", onlyOFI(tests)))
		})
		own := succeeds(t, repository+"/p2p", nil, "cat", "ofi_test.go", "ofi_gpu_test.go")
		all := slices.Concat(tests, captured(regexp.MustCompile(`(?m)^func (Test\w+)`), 1, own))
		for _, provider := range []string{"verbs", "cxi"} {
			t.Run("a stand-in for "+provider, func(t *testing.T) {
				env := []string{"HALYARD_OFI_LIBRARY=" + standIn, "HALYARD_NIC=", "STANDIN_PROVIDER=" + provider, "STANDIN_FAIL=", "STANDIN_LOG=", "STANDIN_READS="}
				passed(t, all, succeeds(t, repository+"/p2p", env, suite, "-test.v", onlyOFI(all)))
			})
		}
	})
}

// inGuest runs the host backend's export on the real udmabuf, an all-reduce under the NIC's
// counters, and then each library's tests, less those that need a simulated GPU.
func inGuest(t *testing.T, image string, testsByLibrary map[string][]string) {
	const udmabuf, next = "TestADMABufShowsTheSpansBytes", "the next library"
	const allReduce = "TestAnAllReduceOnSoftRoCEMovesItsDataByRDMAWrites"
	job := t.TempDir()
	succeeds(t, repository, nil, "go", "test", "-c", "-tags", "ofi,integration", "-o", job+"/", "./p2p", "./device/host", "./ccl/hybrid")
	built := strings.Fields(succeeds(t, job, nil, "./p2p.test", "-test.list=^Test"))
	// The default universe needs a longer completion queue than Soft-RoCE has.
	script := []byte("set -e\nexport HALYARD_NIC=rxe0 FI_UNIVERSE_SIZE=16\n./host.test -test.v -test.run=" + udmabuf + "\n")
	script = fmt.Appendf(script, "./hybrid.test -test.v -test.run=%s\n", allReduce)
	var runs [][]string
	for library, tests := range testsByLibrary {
		tests = slices.DeleteFunc(slices.Clone(tests), func(test string) bool { return !slices.Contains(built, test) })
		script = fmt.Appendf(script, "echo %s\nenv '%s' ./p2p.test -test.v '%s'\n", next, library, onlyOFI(tests))
		runs = append(runs, tests)
	}
	require.NoError(t, os.WriteFile(filepath.Join(job, "job.sh"), script, 0o600))
	outputs := strings.Split(succeeds(t, ".", nil, "guest/run.sh", image, job), next)
	require.Len(t, outputs, 1+len(runs))
	assert.Contains(t, outputs[0], "--- PASS: "+udmabuf)
	assert.Contains(t, outputs[0], "--- PASS: "+allReduce)
	for i, tests := range runs {
		passed(t, tests, outputs[1+i])
	}
}
