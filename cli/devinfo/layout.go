package devinfo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/halyard/halyard/internal/cmdline"
)

const (
	pageWidth = 100
	gutter    = 2
	// longestWord is the most that is kept in one piece: a UUID with its prefix.
	longestWord = 44
)

// table is a row of headings, and the rows under it.
type table [][]string

// String wraps the cells so that no line is wider than the page.
func (t table) String() string {
	var text strings.Builder
	widths := t.widths()
	for _, row := range t {
		cells, height := make([][]string, len(row)), 0
		for column, cell := range row {
			cells[column] = wrap(shown(cell), widths[column])
			height = max(height, len(cells[column]))
		}
		for i := range height {
			var line strings.Builder
			for column, lines := range cells {
				part := ""
				if i < len(lines) {
					part = lines[i]
				}
				fmt.Fprintf(&line, "%-*s", widths[column]+gutter, part)
			}
			fmt.Fprintln(&text, strings.TrimRight(line.String(), " "))
		}
	}
	return text.String()
}

func shown(cell string) string { return cmp.Or(cmdline.Printable(cell), "-") }

// widths takes what is too much from the columns that have the most to spare.
func (t table) widths() []int {
	least, spare := make([]int, len(t[0])), make([]int, len(t[0]))
	total := -gutter
	for column := range least {
		full := 0
		for _, row := range t {
			cell := shown(row[column])
			full = max(full, utf8.RuneCountInString(cell))
			for word := range strings.FieldsSeq(cell) {
				least[column] = max(least[column], min(utf8.RuneCountInString(word), longestWord))
			}
		}
		spare[column], total = full-least[column], total+full+gutter
	}
	for ; total > pageWidth && slices.Max(spare) > 0; total-- {
		spare[slices.Index(spare, slices.Max(spare))]--
	}
	for column := range least {
		least[column] += spare[column]
	}
	return least
}

// wrap breaks the text at spaces, and within a word that is wider than a line.
func wrap(text string, width int) (lines []string) {
	rest := []rune(text)
	for len(rest) > width {
		end := width
		for end > 0 && rest[end] != ' ' {
			end--
		}
		end = cmp.Or(end, max(width, 1))
		lines, rest = append(lines, string(rest[:end])), []rune(strings.TrimLeft(string(rest[end:]), " "))
	}
	return append(lines, string(rest))
}
