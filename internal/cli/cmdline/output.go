package cmdline

import (
	"encoding/json"
	"io"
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

// PrintJSON writes the output of a --json flag.
func PrintJSON[Document any](w io.Writer, document Document) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}
