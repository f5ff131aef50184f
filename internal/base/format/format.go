// Package format formats ranks, device names and sizes for messages, and reads sizes as people type them.
package format

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/halyard/halyard/internal/base/input"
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

// Count is for nouns whose plural ends in s, as in "1 rank" and "2 ranks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// LastOfRarest returns the index of the value that a disagreement is laid to.
func LastOfRarest(values []string) (odd int) {
	holders := map[string]int{}
	for _, value := range values {
		holders[value]++
	}
	for i, value := range values {
		if holders[value] <= holders[values[odd]] {
			odd = i
		}
	}
	return odd
}

// Names joins the names that differ only in their last number, as in "cuda:0-3,6, host:0".
func Names(names []string) string {
	stems, numbers := make([]string, len(names)), make([]int, len(names))
	for i, name := range names {
		stems[i] = strings.TrimRight(name, "0123456789")
		digits := name[len(stems[i]):]
		numbers[i], _ = strconv.Atoi(digits)
		if strconv.Itoa(numbers[i]) != digits { // none, or leading zeros
			stems[i], numbers[i] = name, -1
		}
	}
	sameStem := func(i int) bool {
		return 0 < i && i < len(names) && stems[i] == stems[i-1] && min(numbers[i], numbers[i-1]) >= 0
	}
	follows := func(i int) bool { return sameStem(i) && numbers[i] == numbers[i-1]+1 }
	var text strings.Builder
	for i, name := range names {
		switch {
		case follows(i) && follows(i+1):
		case follows(i):
			text.WriteString("-" + strconv.Itoa(numbers[i]))
		case sameStem(i):
			text.WriteString("," + strconv.Itoa(numbers[i]))
		default:
			text.WriteString(", " + name)
		}
	}
	return strings.TrimPrefix(text.String(), ", ")
}

const prefixes = "KMGT"

var sizePattern = regexp.MustCompile(`^((?:\d+\.?\d*|\.\d+)(?:E\+?\d+)?)\s*(?:([KMGT])I?)?B?$`)

// Size formats a number of bytes: "512 B", "1.5 GiB".
func Size(bytes int) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, prefix := float64(bytes)/1024, 0
	for ; value >= 1024 && prefix < len(prefixes)-1; prefix++ {
		value /= 1024
	}
	return fmt.Sprintf("%s %ciB", strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0"), prefixes[prefix])
}

// ParseSize reads a number of bytes such as 8, 8B, 64k, 1Mi, 1.5G or 128MiB. Every
// prefix is a power of 1024, as in nccl-tests.
func ParseSize(text string) (int, error) {
	match := sizePattern.FindStringSubmatch(strings.ToUpper(input.Clean(text)))
	if match == nil {
		return 0, fmt.Errorf("%s is not a size; write it as in 8, 64K, 1.5G or 128MiB", input.Quote(text))
	}
	value, err := strconv.ParseFloat(match[1], 64)
	if match[2] != "" {
		value = math.Ldexp(value, 10*(1+strings.Index(prefixes, match[2])))
	}
	if err != nil || value >= 1<<53 {
		return 0, fmt.Errorf("%s is too large", input.Quote(text))
	}
	if value != math.Trunc(value) && (match[2] == "" || value < 1) {
		return 0, fmt.Errorf("%s is not a whole number of bytes", input.Quote(text))
	}
	return int(value), nil
}
