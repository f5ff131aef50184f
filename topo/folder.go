package topo

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
)

// folder is a directory of sysfs. An attribute that cannot be read is empty.
type folder string

func (f folder) in(name string) folder { return folder(filepath.Join(string(f), name)) }

func (f folder) at(prefix string, number int) folder { return f.in(prefix + strconv.Itoa(number)) }

func (f folder) list() ([]string, error) {
	entries, err := os.ReadDir(string(f))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// numbered returns, in order, the numbers that follow the prefix in the names here.
func (f folder) numbered(prefix string) (numbers []int) {
	names, _ := f.list()
	for _, name := range names {
		digits, found := strings.CutPrefix(name, prefix)
		if number, err := strconv.Atoi(digits); found && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// text copes with saved trees: tar pads an attribute with zeros to its stated size,
// and other systems add a byte order mark or carriage returns.
func (f folder) text(name string) string {
	const longest = 64 << 10
	file, err := os.OpenFile(string(f.in(name)), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer sys.CloseFiles(file)
	content, _ := io.ReadAll(io.LimitReader(file, longest))
	return strings.Trim(string(content), " \t\r\n\x00\ufeff")
}

func (f folder) hex(name string) (value uint32, ok bool) {
	wide, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(f.text(name)), "0x"), 16, 32)
	return uint32(wide), err == nil
}

// quantity reads the number at the start of "32.0 GT/s PCIe", or returns 0.
func (f folder) quantity(name string) float64 {
	number, _, _ := strings.Cut(f.text(name), " ")
	if value, err := strconv.ParseFloat(number, 64); err == nil && 0 < value && value < 1e9 {
		return value
	}
	return 0
}

// path returns the names on the way to the folder, with links followed.
func (f folder) path() []string {
	resolved, _ := filepath.EvalSymlinks(string(f))
	return strings.Split(resolved, string(filepath.Separator))
}
