package devinfo

import (
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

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

func (p *page) addText(text string) { p.parts = append(p.parts, text+"\n") }

func (p *page) print() error {
	_, err := io.WriteString(p.out, strings.Join(p.parts, "\n"))
	return err
}
