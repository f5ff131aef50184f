//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module  = "github.com/halyard/halyard"
	version = "v1.2.3"
)

// shell runs a script in a folder, and stops at its first failure.
func shell(t *testing.T, folder string, env []string, script string) string {
	return mustRun(t, env, "env", "-C", folder, "bash", "-euo", "pipefail", "-c", script)
}

// publish makes a tagged git repository of the working tree, and a Go environment that finds the module only there.
func publish(t *testing.T) (folder string, env []string) {
	folder = t.TempDir()
	shell(t, repository, nil, `git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C `+folder)
	shell(t, folder, nil, `git init -q -b main && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm release && git tag `+version)
	cache := strings.TrimSpace(mustRun(t, nil, "go", "env", "GOMODCACHE"))
	mustRun(t, nil, "go", "-C", repository, "mod", "download")
	return folder, []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + folder + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module, "GIT_ALLOW_PROTOCOL=file",
		// With -trimpath, what is compiled does not depend on the folder, so these builds share their work.
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "GOPROXY=file://" + cache + "/cache/download", "GONOPROXY=" + module, "GOSUMDB=off",
	}
}

func runsTheMainJob(t *testing.T, bin, backend string, env ...string) {
	assert.Contains(t, mustRun(t, env, bin+"/devinfo"), "host")
	assert.Contains(t, mustRun(t, env, bin+"/halyard", "--version"), version)
	output := mustRun(t, env, bin+"/halyard", "bench", "all_reduce", "--np", "2", "--backend", backend, "-R", "2", "-b", "8", "-e", "64k", "-f", "8")
	assert.Contains(t, output, verified)
}

func TestUseFromOutside(t *testing.T) {
	published, env := publish(t)
	simulated := "LD_LIBRARY_PATH=" + linkSimulators(t, t.TempDir(), "libcuda.so.1", "libnccl.so.2")

	t.Run("the tarball", func(t *testing.T) {
		name, unpacked := "halyard-"+version+"-linux-amd64", t.TempDir()
		shell(t, published, []string{"GOFLAGS=-trimpath"}, `make dist && cd dist && sha256sum -c *.sha256 && tar -xf `+name+`.tar.gz -C `+unpacked+` && cd .. && git clean -qfdx`)
		root := filepath.Join(unpacked, name)
		shell(t, root, nil, `sha256sum -c --quiet SHA256SUMS`)
		runsTheMainJob(t, root+"/bin", "host")
		runsTheMainJob(t, root+"/bin", "cuda", simulated)
		assert.Contains(t, shell(t, root, []string{"PKG_CONFIG_PATH=lib/pkgconfig", "LD_LIBRARY_PATH=lib"},
			`cc -o kv `+published+`/examples/c/kv.c $(pkg-config --cflags --libs halyard) && ./kv`), "arrived intact")
		assert.Contains(t, shell(t, root, nil, `source share/bash-completion/completions/halyard && complete -p halyard`), "halyard")
		shell(t, root, nil, `make -C src/device/maca/shim INCLUDE=`+standInSDK(t)+`/include OUT=$PWD/lib && test -f lib/libhalyard_maca.so`)
	})
	t.Run("go install", func(t *testing.T) {
		plain, tagged := t.TempDir(), t.TempDir()
		shell(t, plain, env, `GOBIN=$PWD go install `+module+`/cmd/...@`+version)
		runsTheMainJob(t, plain, "host")
		shell(t, tagged, env, `GOBIN=$PWD go install -tags cuda,maca,nvml `+module+`/cmd/...@`+version)
		runsTheMainJob(t, tagged, "cuda", simulated)

		readme, err := os.ReadFile(repository + "/README.md")
		require.NoError(t, err)
		folder := scratchModule(t, env, string(regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(readme)[1]))
		assert.Equal(t, strings.Repeat("[1.5 1]\n", 4), shell(t, folder, env, `go build -o train . && `+plain+`/halyard run --np 4 -- ./train`))
	})
	t.Run("a module that imports only the host device", func(t *testing.T) {
		example, err := os.ReadFile(repository + "/device/example_test.go")
		require.NoError(t, err)
		folder := scratchModule(t, env, strings.NewReplacer("package device_test", "package main", "func Example", "func main").Replace(string(example)))
		assert.Equal(t, "hello\n", shell(t, folder, env, `CGO_ENABLED=0 go build -o program . && ./program`))
		assert.Equal(t, module+"\ngolang.org/x/sys\n", shell(t, folder, env, `go version -m program | awk '$1 == "dep" { print $2 }'`))
	})
}

func scratchModule(t *testing.T, env []string, source string) string {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(folder+"/main.go", []byte(source), 0o644))
	shell(t, folder, env, `go mod init scratch && go get `+module+`@`+version)
	return folder
}
