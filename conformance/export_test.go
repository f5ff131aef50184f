package conformance

import (
	"context"
	"slices"
)

// Placement is where one rank of a mixed job runs.
type Placement struct {
	Backend, Library string
	Device           int
	Wrapper          []string
	Apart            bool
}

// MixedCases names the collective cases that have a meaning for ranks of several
// libraries. The rest are about one library, its capabilities, or one process.
func MixedCases() (names []string) {
	ofOneLibrary := []string{"ccl/library", "ccl/shared-device", "ccl/claims", "ccl/fp8", "ccl/graph", "ccl/one-process"}
	for _, c := range collectiveCases() {
		if !slices.Contains(ofOneLibrary, c.name) {
			names = append(names, c.name)
		}
	}
	return names
}

// RunMixed runs a case with a rank at each placement.
func RunMixed(ctx context.Context, name string, placements []Placement) Case {
	s := session{options: Options{Timeout: defaultTimeout}, relocate: func(o *caseRequest) []string {
		placement := placements[o.Ranks[0]]
		o.Backend = placement.Backend
		o.Library = placement.Library
		o.Team = []int{placement.Device}
		o.Apart = placement.Apart
		return placement.Wrapper
	}}
	cases := collectiveCases()
	return s.launch(ctx, cases[slices.IndexFunc(cases, func(c testCase) bool { return c.name == name })], len(placements)).Case
}
