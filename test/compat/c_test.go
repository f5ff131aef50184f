package compat

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// A struct that does not begin with its size cannot grow, and so is one line.
func TestTheCAPI(t *testing.T) {
	header := regexp.MustCompile(`(?s)/\*.*?\*/`).ReplaceAllString(read(t, "capi/halyard.h"), "")
	features := captures(`(?m)^(#define HALYARD_\w+ .*)`, strings.Replace(header, "#define HALYARD_API_VERSION", "", 1))
	header = strings.Join(strings.Fields(regexp.MustCompile(`(?m)^(#.*|extern "C" \{|\})$`).ReplaceAllString(header, "")), " ")
	for _, declaration := range captures(` ?((?:[^;{]|\{[^}]*\})+);`, header) {
		head, rest, _ := strings.Cut(declaration, " { ")
		switch body, _, _ := strings.Cut(rest, " }"); {
		case head == "enum":
			features = append(features, strings.Split(body, ", ")...)
		case strings.HasPrefix(body, "uint64_t size;"):
			for i, member := range captures(` ?([^;]+);`, body) {
				features = append(features, fmt.Sprintf("%s, member %02d: %s", head, i, member))
			}
		default:
			features = append(features, declaration)
		}
	}
	holdsPromises(t, "c.txt", features)
}
