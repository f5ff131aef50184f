package format

import (
	"strconv"
	"strings"
)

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
