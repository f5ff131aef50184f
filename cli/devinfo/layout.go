package devinfo

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

const (
	pageWidth = 100
	// longestWord is the most that is kept in one piece: a UUID with its prefix.
	longestWord = 44
	// blank is a cell that stays empty, where "" shows as a dash.
	blank = " "
)

// table is rows of headings, and the rows under them.
type table struct {
	headings, rows [][]string
	gutter         int // the spaces between columns
}

func newTable(headings ...string) table { return table{headings: [][]string{headings}, gutter: 2} }

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

// addMerged lets the rows that are the same but for their first cell share one.
func (t *table) addMerged(rows [][]string) {
	for len(rows) > 0 {
		var names []string
		rest := rows[0][1:]
		rows = slices.DeleteFunc(rows, func(row []string) bool {
			same := slices.Equal(row[1:], rest)
			if same {
				names = append(names, row[0])
			}
			return same
		})
		t.add(append([]string{format.Names(names)}, rest...)...)
	}
}

// dropEmptyColumns leaves out what does not apply to this machine.
func (t *table) dropEmptyColumns() {
	for column := len(t.headings[0]) - 1; column > 0; column-- {
		if !slices.ContainsFunc(t.rows, func(row []string) bool { return row[column] != "" }) {
			for _, rows := range [][][]string{t.headings, t.rows} {
				for i := range rows {
					rows[i] = slices.Delete(rows[i], column, column+1)
				}
			}
		}
	}
}

// render wraps the cells so that no line is wider than the page.
func (t *table) render(paint func(cell string, heading bool) string) string {
	var text strings.Builder
	rows := slices.Concat(t.headings, t.rows)
	widths := fit(rows, t.gutter)
	for r, row := range rows {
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
				line.WriteString(paint(part, r < len(t.headings)))
				line.WriteString(strings.Repeat(" ", widths[column]+t.gutter-utf8.RuneCountInString(part)))
			}
			fmt.Fprintln(&text, strings.TrimRight(line.String(), " "))
		}
	}
	return text.String()
}

func shown(cell string) string { return cmp.Or(cmdline.Printable(cell), "-") }

// fit takes what is too much from the columns that have the most to spare, and only
// then cuts into words.
func fit(rows [][]string, gutter int) []int {
	least, spare := make([]int, len(rows[0])), make([]int, len(rows[0]))
	total := -gutter
	for column := range least {
		full := 0
		for _, row := range rows {
			cell := shown(row[column])
			full, least[column] = max(full, utf8.RuneCountInString(cell)), max(least[column], 1)
			for word := range strings.FieldsSeq(cell) {
				least[column] = max(least[column], min(utf8.RuneCountInString(word), longestWord))
			}
		}
		spare[column], total = full-least[column], total+full+gutter
	}
	for ; total > pageWidth && slices.Max(spare) > 0; total-- {
		spare[slices.Index(spare, slices.Max(spare))]--
	}
	for ; total > pageWidth && slices.Max(least) > 1; total-- {
		least[slices.Index(least, slices.Max(least))]--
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

// page collects the parts of an output, with an empty line between them.
type page struct {
	out      io.Writer
	coloured bool
	parts    []string
}

func newPage(out io.Writer) *page {
	return &page{out: out, coloured: isTerminal(out) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}

// The terminal's codes for the style of a cell.
const (
	bold   = "1"
	red    = "31"
	green  = "32"
	yellow = "33"
)

var colors = map[string]string{"yes": green, "no": yellow, problemHeading: bold + ";" + red}

func (p *page) paint(cell string, heading bool) string {
	color := colors[cell]
	if heading && color == "" {
		color = bold
	}
	if !p.coloured || color == "" || strings.TrimSpace(cell) == "" {
		return cell
	}
	return "\x1b[" + color + "m" + cell + "\x1b[0m"
}

// addTable leaves out one that has only headings.
func (p *page) addTable(t table) {
	if len(t.rows) > 0 {
		p.parts = append(p.parts, t.render(p.paint))
	}
}

// addText leaves out the lines that are empty.
func (p *page) addText(lines ...string) {
	var text strings.Builder
	for _, line := range lines {
		if line != "" {
			fmt.Fprintln(&text, strings.Join(wrap(cmdline.Printable(line), pageWidth), "\n"))
		}
	}
	if text.Len() > 0 {
		p.parts = append(p.parts, text.String())
	}
}

func (p *page) print() error {
	_, err := io.WriteString(p.out, strings.Join(p.parts, "\n"))
	return err
}
