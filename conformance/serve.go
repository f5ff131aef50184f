package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/halyard/halyard/device/driver"
)

const (
	orderVariable     = "HALYARD_CONFORMANCE_ORDER"
	resultsDescriptor = 3
)

// order tells a child process what to run.
type order struct {
	Backend, Library string
	Case, Job        string
	Ranks            []int // those of this process
	Size             int
	Team             []int
	Apart            bool // see job.Options
}

// outcome is a child's answer.
type outcome struct {
	Case
	Rank    int     // the first of the process
	Dying   bool    // it is about to kill itself, as its case asks
	Machine machine `json:",omitzero"`
}

// Serve returns at once, unless [Run] has started this process for a case. Then it
// runs the case on the backend of the same name, and with the same collective
// library, as the one under test, and exits.
func Serve(backends ...driver.Driver) {
	encoded := os.Getenv(orderVariable)
	if encoded == "" {
		return
	}
	syscall.CloseOnExec(resultsDescriptor)
	var o order
	if err := json.Unmarshal([]byte(encoded), &o); err != nil || len(o.Ranks) == 0 {
		fmt.Fprintf(os.Stderr, "%s is set, but not by conformance.Run\n", orderVariable)
		os.Exit(1)
	}
	o.answer(o.carryOut(backends))
	os.Exit(0)
}

func (o order) carryOut(backends []driver.Driver) outcome {
	cases := allCases()
	b := slices.IndexFunc(backends, func(d driver.Driver) bool {
		return d != nil && d.Name() == o.Backend && subjectOf(d).libraryName() == o.Library
	})
	c := slices.IndexFunc(cases, func(c testCase) bool { return c.name == o.Case })
	if b < 0 || c < 0 {
		return failed("conformance.Serve has no backend %q with the collective library %q and a case %s", o.Backend, o.Library, o.Case)
	}
	outcomes := make([]outcome, len(o.Ranks))
	ending := catch(func() {
		concurrently(len(o.Ranks), func(i int) { outcomes[i] = play(cases[c], subjectOf(backends[b]), o, o.Ranks[i]) })
	})
	if ending != nil {
		return outcome{Case: Case{Status: ending.status, Reason: ending.reason}}
	}
	return outcomes[0]
}

func (o order) answer(result outcome) {
	result.Rank = o.Ranks[0]
	encoded, err := json.Marshal(result)
	if err == nil {
		_, err = syscall.Write(resultsDescriptor, encoded)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot report the outcome:", err)
		os.Exit(1)
	}
}
