//go:build integration

package integration

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const firstRelease = "e803f07"

// checkOutFirstRelease returns a folder with the released tree.
func checkOutFirstRelease(t *testing.T) string {
	if strings.TrimSpace(shell(t, repository, nil, "git rev-parse --is-shallow-repository")) == "true" {
		t.Skip("a shallow clone lacks the first release")
	}
	folder := t.TempDir()
	shell(t, repository, nil, "git archive "+firstRelease+" | tar -x -C "+folder)
	return folder
}

func TestEnginesOfTwoReleasesWorkTogether(t *testing.T) {
	released, built := checkOutFirstRelease(t), t.TempDir()
	source, err := filepath.Abs("testdata/interop/main.go")
	require.NoError(t, err)
	for name, tree := range map[string]string{"released": released, "current": repository} {
		mustRun(t, nil, "go", "-C", tree, "build", "-tags", "ofi", "-o", filepath.Join(built, name), source)
	}
	for server, client := range map[string]string{"released": "current", "current": "released"} {
		for _, transport := range []string{"shm", "tcp", "ofi"} {
			t.Run(client+" calls "+server+" on "+transport, func(t *testing.T) {
				env := []string{"HALYARD_TRANSPORT=" + transport, "HALYARD_NIC=lo"}
				serving := exec.CommandContext(t.Context(), filepath.Join(built, server), "serve")
				serving.Env, serving.Stderr = append(os.Environ(), env...), t.Output()
				output, err := serving.StdoutPipe()
				require.NoError(t, err)
				require.NoError(t, serving.Start())
				contact, err := bufio.NewReader(output).ReadString('\n')
				require.NoError(t, err)
				mustRun(t, env, filepath.Join(built, client), strings.Fields(contact)...)
				require.NoError(t, serving.Wait())
			})
		}
	}
}

func TestTheExamplesOfTheFirstReleaseRunUnchanged(t *testing.T) {
	examples, built := filepath.Join(checkOutFirstRelease(t), "examples"), t.TempDir()
	tree, err := filepath.Abs(repository)
	require.NoError(t, err)
	// As modules of a workspace with this tree, they see none of the release's own packages.
	shell(t, examples, []string{"TREE=" + tree, "BUILT=" + built, "GOWORK=" + filepath.Join(examples, "go.work")}, `
		GOWORK=off go mod init example.com/examples
		go work init . acme "$TREE"
		go build -o "$BUILT" ./allreduce ./kvcache ./acme/cmd/...
		go vet ./acme
		GOWORK=off make -C "$TREE/capi" OUT="$BUILT"
		cc -o "$BUILT/kv" c/kv.c -I"$BUILT/include" -L"$BUILT/lib" -lhalyard
		cp c/read.py "$BUILT"`)

	for command, want := range map[string]string{
		"./halyard run --np 3 -- ./allreduce": "rank 2 of 3 on host: sum 6",
		"./kvcache -tokens 40 -requests 1":    "all 192 pages are right",
		"./kv":                                "64 pages arrived intact",
		"python3 read.py":                     "8388608 bytes arrived intact",
		"./devinfo":                           "Acme One",
		// That acme sums an average in the elements' own type, which the cases with averages refuse.
		"./devinfo check --backend acme --run '^copy/fill$|^ccl/all_gather$'": "2 passed, 0 failed",
		"./halyard bench all_reduce --np 3 --backend acme -b 8 -e 32K -f 64":  verified,
	} {
		assert.Contains(t, shell(t, built, []string{"HALYARD_BACKEND=host", "LD_LIBRARY_PATH=lib"}, command), want, command)
	}
}
