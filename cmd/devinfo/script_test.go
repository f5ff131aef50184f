//go:build cgo && gpu && nvml

package main

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/script"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/testutil/sysfs"
)

// longScripts start the most processes, which are slow under the race detector.
var longScripts = []string{
	"bundle", "bundle-probes", "container", "driverless", "hidden", "labels", "libraries", "none", "outside", "pod", "server", "system", "untagged", "vendors",
}

// TestScripts gives each script an empty sysfs in sys, and the simulators in sim.
func TestScripts(t *testing.T) {
	require.NoError(t, sim.Install())
	docs, err := filepath.Abs("../../docs")
	require.NoError(t, err)
	params := script.Params("devinfo")
	params.Setup = func(env *testscript.Env) error {
		if tb, ok := env.T().(testing.TB); ok && slices.Contains(longScripts, filepath.Base(tb.Name())) {
			testutil.Long(tb)
		}
		env.Vars = append(env.Vars, "DOCS="+docs, "MACA_PATH=/nowhere", "CR=\r")
		return errors.Join(os.Symlink(sim.Dir(), filepath.Join(env.WorkDir, "sim")), os.Mkdir(filepath.Join(env.WorkDir, "sys"), 0o755))
	}
	maps.Copy(params.Cmds, map[string]func(*testscript.TestScript, bool, []string){
		"sysfs": addToSysfs, "simulate": simulate, "says": says, "plain": plain, "lines": atMostLines, "json": jsonHas, "xml": xmlHas, "build-without-tags": buildWithoutTags,
	})
	testscript.Run(t, params)
}

func TestLongValuesAreCut(t *testing.T) {
	testutil.Long(t)
	require.NoError(t, sim.Install())
	script.QuotesLittle(t,
		"devinfo LONG", "devinfo topo LONG", "devinfo --backend LONG", "devinfo --require=vmm,LONG", "devinfo --timeout LONG",
		"devinfo --sysfs LONG", "devinfo topo --sysfs-only --svg LONG", "devinfo labels --sysfs-only --output=LONG/file",
		"devinfo labels --namespace LONG", "devinfo check --run LONG", "devinfo check --run=(LONG", "devinfo check --require vmm,LONG",
		"devinfo check --junit=LONG", "HALYARD_BACKEND=LONG devinfo check", "HALYARD_CUDA_LIBRARY=/LONG devinfo --all",
		"HALYARD_NCCL_LIBRARY=LONG devinfo --all", "HALYARD_MACA_SHIM=LONG devinfo --all", "HALYARD_MACA_LIBRARY= MACA_PATH=LONG devinfo --all",
		"CUDA_VISIBLE_DEVICES=LONG devinfo --all")
}

func TestOnlyDevinfoLinksNVML(t *testing.T) {
	out, err := exec.Command("go", "list", "-tags", "gpu,nvml", "-f", "{{.ImportPath}} {{.Deps}}", "../../...").Output()
	require.NoError(t, err)
	var linking []string
	for line := range strings.Lines(string(out)) {
		if strings.Contains(line, "go-nvml") {
			linking = append(linking, strings.TrimPrefix(strings.Fields(line)[0], "github.com/halyard/halyard/"))
		}
	}
	require.ElementsMatch(t, []string{"cli/devinfo", "cmd/devinfo", "internal/cli/nvml", "internal/testutil/nvmlmock", "internal/cli/inventory"}, linking)
}

// addToSysfs takes "server", "instincts COUNT", "pci PATH IDS NODE DRIVER", "nic PATH NAME NODE STATE" or "write FILE VALUE".
func addToSysfs(ts *testscript.TestScript, _ bool, args []string) {
	tree := sysfs.Tree{Root: ts.MkAbs("sys")}
	switch args[0] {
	case "server":
		tree.Server()
	case "instincts":
		tree.Instincts(number(ts, args[1]))
	case "pci":
		tree.Device(args[1], args[2], number(ts, args[3]), args[4])
	case "nic":
		tree.NIC(args[1], args[2], number(ts, args[3]), args[4], 200)
	case "write":
		tree.Write(args[1], args[2])
	default:
		ts.Fatalf("sysfs cannot %s", args[0])
	}
	ts.Check(tree.Err())
}

func number(ts *testscript.TestScript, text string) int {
	n, err := strconv.Atoi(text)
	ts.Check(err)
	return n
}

// simulate BACKEND... loads the simulators of these backends and of their collective libraries.
func simulate(ts *testscript.TestScript, _ bool, args []string) {
	for _, setting := range sim.Env(args...) {
		name, value, _ := strings.Cut(setting, "=")
		ts.Setenv(name, strings.Replace(value, sim.Dir(), "sim", 1))
	}
}

// says PATTERN matches the output with its wrapped lines joined.
func says(ts *testscript.TestScript, negated bool, args []string) {
	text := strings.Join(strings.Fields(ts.ReadFile("stdout")), " ")
	if regexp.MustCompile(args[0]).MatchString(text) == negated {
		ts.Fatalf("%#q matches: %t", args[0], negated)
	}
}

// plain demands output that fits 100 columns and cannot steer a terminal.
func plain(ts *testscript.TestScript, _ bool, _ []string) {
	for line := range strings.SplitSeq(ts.ReadFile("stdout"), "\n") {
		if utf8.RuneCountInString(line) > 100 || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			ts.Fatalf("too wide or not plain: %q", line)
		}
	}
}

// atMostLines COUNT [memlock] bounds the output. With the word, it leaves out the table that a test's own memlock limit may add.
func atMostLines(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile("stdout")
	if len(args) > 1 {
		text = regexp.MustCompile(`\nPROBLEM .*\nmemlock .*\n( .*\n)*`).ReplaceAllString(text, "")
	}
	if count := strings.Count(text, "\n"); count > number(ts, args[0]) {
		ts.Fatalf("%d lines", count)
	}
}

// jsonHas PATH VALUE demands that value, as JSON, at a path such as backends.0.name.
func jsonHas(ts *testscript.TestScript, _ bool, args []string) {
	at := json.RawMessage(ts.ReadFile("stdout"))
	for key := range strings.SplitSeq(args[0], ".") {
		var list []json.RawMessage
		var object map[string]json.RawMessage
		if json.Unmarshal(at, &list) == nil {
			at = list[number(ts, key)]
		} else {
			ts.Check(json.Unmarshal(at, &object))
			at = object[key]
		}
	}
	compact, err := json.Marshal(at)
	ts.Check(err)
	if string(compact) != args[1] {
		ts.Fatalf("%s is %s, want %s", args[0], compact, args[1])
	}
}

// xmlHas FILE TEXT demands well-formed XML with that text in an attribute or between tags.
func xmlHas(ts *testscript.TestScript, _ bool, args []string) {
	decoder, found := xml.NewDecoder(strings.NewReader(ts.ReadFile(args[0]))), false
	for token, err := decoder.Token(); !errors.Is(err, io.EOF); token, err = decoder.Token() {
		ts.Check(err)
		switch token := token.(type) {
		case xml.CharData:
			found = found || strings.Contains(string(token), args[1])
		case xml.StartElement:
			for _, attribute := range token.Attr {
				found = found || strings.Contains(attribute.Value, args[1])
			}
		}
	}
	if !found {
		ts.Fatalf("%s has no text %q", args[0], args[1])
	}
}

// buildWithoutTags FILE builds devinfo as a plain go build does.
func buildWithoutTags(ts *testscript.TestScript, _ bool, args []string) {
	if out, err := exec.Command("go", "build", "-tags=", "-o", ts.MkAbs(args[0]), ".").CombinedOutput(); err != nil {
		ts.Fatalf("%v\n%s", err, out)
	}
}
