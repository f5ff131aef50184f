package conformance

import (
	"context"
	"slices"
)

// Seat is where one rank of a mixed job runs.
type Seat struct {
	Backend, Library string
	Device           int
	Wrapper          []string
	Apart            bool
}

// MixedCases names the collective cases that have a meaning for ranks of several
// libraries. The rest are about one library, its capabilities, or one process.
func MixedCases() (names []string) {
	ofOneLibrary := []string{"ccl/library", "ccl/shared-device", "ccl/claims", "ccl/fp8", "ccl/one-process"}
	for _, c := range collectiveCases() {
		if !slices.Contains(ofOneLibrary, c.name) {
			names = append(names, c.name)
		}
	}
	return names
}

// RunMixed runs a case with a rank on each seat.
func RunMixed(ctx context.Context, name string, seats []Seat) Case {
	s := session{options: Options{Timeout: defaultTimeout}, relocate: func(o *order) []string {
		seat := seats[o.Ranks[0]]
		o.Backend, o.Library, o.Team, o.Apart = seat.Backend, seat.Library, []int{seat.Device}, seat.Apart
		return seat.Wrapper
	}}
	cases := collectiveCases()
	return s.launch(ctx, cases[slices.IndexFunc(cases, func(c testCase) bool { return c.name == name })], len(seats)).Case
}
