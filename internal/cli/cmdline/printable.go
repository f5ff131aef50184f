package cmdline

import (
	"strconv"
	"strings"
	"unicode"
)

// Printable spells out, as Go escapes, the characters that could steer a terminal
// or break a table. Names and messages come from drivers and from the environment.
func Printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}
