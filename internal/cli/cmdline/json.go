package cmdline

import (
	"encoding/json"
	"io"
)

// PrintJSON writes the output of a --json flag.
func PrintJSON[Document any](w io.Writer, document Document) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}
