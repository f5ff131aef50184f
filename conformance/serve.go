package conformance

import (
	"encoding/json"
	"os"
	"slices"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/verify/subprocess"
)

const requestVariable = "HALYARD_CONFORMANCE_ORDER"

// caseRequest tells a child process what to run.
type caseRequest struct {
	Backend, Library string
	Case, Job        string
	Ranks            []int // those of this process
	Size             int
	Team             []int
	Apart            bool // see job.Options
}

// outcome is a child's reply.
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
	encoded := subprocess.Request(requestVariable)
	if encoded == "" {
		return
	}
	var o caseRequest
	if err := json.Unmarshal([]byte(encoded), &o); err != nil || len(o.Ranks) == 0 {
		subprocess.Fatalf("%s is set, but not by conformance.Run", requestVariable)
	}
	o.reply(o.run(backends))
	os.Exit(0)
}

func (o caseRequest) run(backends []driver.Driver) outcome {
	cases := allCases()
	b := slices.IndexFunc(backends, func(d driver.Driver) bool {
		return d != nil && d.Name() == o.Backend && subjectOf(d).libraryName() == o.Library
	})
	c := slices.IndexFunc(cases, func(c testCase) bool { return c.name == o.Case })
	if b < 0 || c < 0 {
		return failed("conformance.Serve has no backend %q with the collective library %q and a case %s", o.Backend, o.Library, o.Case)
	}
	outcomes := make([]outcome, len(o.Ranks))
	exit := catch(func() {
		concurrently(len(o.Ranks), func(i int) { outcomes[i] = runRank(cases[c], subjectOf(backends[b]), o, o.Ranks[i]) })
	})
	if exit != nil {
		return outcome{Case: Case{Status: exit.status, Reason: exit.reason}}
	}
	return outcomes[0]
}

func (o caseRequest) reply(result outcome) {
	result.Rank = o.Ranks[0]
	subprocess.Reply(result)
}
