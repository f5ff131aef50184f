package devinfo

import (
	"slices"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cli/inventory"
)

const problemHeading = "PROBLEM"

// addFindings prints problems apart from what is to be expected. Package inventory makes the findings.
func addFindings(p *page, findings []inventory.Finding) {
	const last = "CAUSE -> REMEDY"
	problems, others := newTable(problemHeading, "WHERE", last), newTable("OFF", "WHERE", last)
	for _, f := range withSharedCausesJoined(findings) {
		switch where := format.Names(f.Where); {
		case f.Problem:
			problems.add(f.What, where, f.Cause)
			problems.add(blank, blank, "-> "+f.Remedy)
		case f.Remedy != "":
			others.add(f.What, where, f.Cause+" -> "+f.Remedy)
		default:
			others.add(f.What, where, f.Cause)
		}
	}
	p.addTable(problems)
	p.addTable(others)
}

func withSharedCausesJoined(findings []inventory.Finding) (joined []inventory.Finding) {
	for _, f := range findings {
		i := slices.IndexFunc(joined, func(known inventory.Finding) bool {
			return known.Cause == f.Cause && known.Remedy == f.Remedy && known.Problem == f.Problem && slices.Equal(known.Where, f.Where)
		})
		if i < 0 {
			joined = append(joined, f)
		} else {
			joined[i].What += ", " + f.What
		}
	}
	return joined
}
