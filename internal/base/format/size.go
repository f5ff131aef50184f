package format

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/halyard/halyard/internal/base/input"
)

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
