package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/halyard/halyard/internal/base/format"
)

// workload is the same for every contender.
type workload struct{ bytes, warmups, iterations int }

// contender is one library in one setting.
type contender struct {
	name   string
	isPeer bool
	// run returns the microseconds of one operation.
	run func(context.Context, workload) (float64, error)
}

// row is one workload, and what was found for it.
type row struct {
	// name is what --rows matches, as in put/shm/1MiB.
	name string
	workload
	pieces     int // that one operation moves, if it has several
	contenders []contender
	// results holds a figure by contender and round.
	results [][]float64
}

func newRow(prefix string, w workload, contenders []contender) *row {
	name := prefix + "/" + strings.ReplaceAll(format.Size(w.bytes), " ", "")
	return &row{name: name, workload: w, contenders: contenders, results: make([][]float64, len(contenders))}
}

// section is the rows that make one table.
type section struct {
	rows    []*row
	rounds  int
	untimed bool
	table   func([]*row) string
}

// selected keeps the rows whose names match.
func selected(sections []section, pattern *regexp.Regexp) (kept []section, err error) {
	var names []string
	for _, s := range sections {
		for _, r := range s.rows {
			names = append(names, r.name)
		}
		s.rows = slices.DeleteFunc(slices.Clone(s.rows), func(r *row) bool { return !pattern.MatchString(r.name) })
		if len(s.rows) > 0 {
			kept = append(kept, s)
		}
	}
	if len(kept) == 0 {
		return nil, fmt.Errorf("--rows %s matches none of: %s", pattern, strings.Join(names, ", "))
	}
	return kept, nil
}

// measure runs a row's contenders back to back, so that drift in the machine's speed
// hits all alike. Each round begins with another of them.
func (s section) measure(ctx context.Context) error {
	for round := range s.rounds {
		for _, r := range s.rows {
			fmt.Fprintf(os.Stderr, "%s: round %d of %d\n", r.name, round+1, s.rounds)
			for turn := range r.contenders {
				c := (round + turn) % len(r.contenders)
				limited, cancel := context.WithTimeout(ctx, runLimit)
				result, err := r.contenders[c].run(limited, r.workload)
				cancel()
				if err != nil {
					return fmt.Errorf("%s, %s: %w", r.name, r.contenders[c].name, err)
				}
				r.results[c] = append(r.results[c], result)
			}
		}
	}
	return nil
}
