// Package format formats ranks, device names and sizes for messages, and reads sizes as people type them.
package format

import (
	"fmt"
	"strconv"
	"strings"
)

// Ranks names a sorted list of ranks: "rank 2", "ranks 0, 1 and 4-7".
func Ranks(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d", ranks[0])
	}
	var runs []string
	for first := 0; first < len(ranks); {
		last := first
		for last+1 < len(ranks) && ranks[last+1] == ranks[last]+1 {
			last++
		}
		if last-first < 3 {
			runs = append(runs, strconv.Itoa(ranks[first]))
			first++
			continue
		}
		runs = append(runs, fmt.Sprintf("%d-%d", ranks[first], ranks[last]))
		first = last + 1
	}
	return "ranks " + List(runs)
}

// List joins items as in "a, b and c".
func List(items []string) string {
	last := len(items) - 1
	if last < 1 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// Disagreement says which ranks hold which value, as in "4096 on ranks 0 and 1;
// 8192 on rank 2". It returns "" if all hold the same.
func Disagreement(byRank []string) string {
	var values []string
	holders := map[string][]int{}
	for rank, value := range byRank {
		if holders[value] == nil {
			values = append(values, value)
		}
		holders[value] = append(holders[value], rank)
	}
	if len(values) < 2 {
		return ""
	}
	for i, value := range values {
		values[i] = value + " on " + Ranks(holders[value])
	}
	return strings.Join(values, "; ")
}
