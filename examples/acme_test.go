package examples_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/internal/testutil"
)

// inAcme returns the standard output of a command that must succeed in the example's module.
func inAcme(t *testing.T, program string, args ...string) []byte {
	cmd := exec.CommandContext(t.Context(), program, args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = "acme", &stderr
	cmd.Env = append(cmd.Environ(), "HALYARD_BACKEND=", "GOWORK=", "CGO_ENABLED=0")
	output, err := cmd.Output()
	require.NoError(t, err, "%s%s", output, &stderr)
	return output
}

// dependOnSources makes go test run again when any changes, since it notes each folder that a test lists.
func dependOnSources(t *testing.T) {
	require.NoError(t, fs.WalkDir(os.DirFS(".."), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (path == ".git" || path == "bin" || path == "build") {
			return fs.SkipDir
		}
		return err
	}))
}

func TestTheExamplePort(t *testing.T) {
	testutil.Long(t)
	dependOnSources(t)
	bin := t.TempDir()
	inAcme(t, "go", "build", "-o", bin, "./cmd/...")
	devinfo, halyard := filepath.Join(bin, "devinfo"), filepath.Join(bin, "halyard")

	t.Run("wraps none of ours", func(t *testing.T) {
		imports := string(inAcme(t, "go", "list", "-f", `{{range .Imports}}{{println .}}{{end}}`, "."))
		assert.Contains(t, imports, "halyard/ccl/driver\n")
		assert.NotRegexp(t, `halyard/(device/(host|cuda|maca)|ccl/(host|nccl|mccl))\n`, imports)
	})
	t.Run("is listed", func(t *testing.T) {
		assert.Regexp(t, `(?s)acme:0 +Acme One.*accl +acme +1\.0`, string(inAcme(t, devinfo)))
	})
	t.Run("passes the suite in its own test", func(t *testing.T) {
		output := string(inAcme(t, "go", "test", "-count=1", "-v", "."))
		for _, name := range []string{"copy/stream", "ccl/all_reduce", "ccl/dead-rank", "require/collectives"} {
			assert.Contains(t, output, "--- PASS: TestConformance/"+name+" ")
		}
	})
	t.Run("is checked by devinfo", func(t *testing.T) {
		var report conformance.Report
		require.NoError(t, json.Unmarshal(inAcme(t, devinfo, "check", "--json", "--run", "copy/fill|ccl/odd-team"), &report))
		assert.Equal(t, 2, report.Passed)
		assert.Equal(t, "acme", report.Backend)
		assert.Equal(t, "accl", report.Collectives.Name)
	})
	t.Run("is measured by halyard", func(t *testing.T) {
		var report bench.Report
		require.NoError(t, json.Unmarshal(inAcme(t, halyard, strings.Fields("bench all_reduce --json --np 3 --backend acme -b 8 -e 32K -f 64")...), &report))
		assert.Equal(t, "accl", report.Library)
		require.Len(t, report.Rows, 3)
		for _, row := range report.Rows {
			assert.Equal(t, new(0), row.Wrong)
			assert.Equal(t, new(0), row.InPlace.Wrong)
		}
	})
}
