//go:build integration

package integration

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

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
