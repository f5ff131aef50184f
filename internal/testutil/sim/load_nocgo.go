//go:build !cgo

package sim

import (
	"errors"
	"fmt"
)

func load(path string) (library, error) {
	return nil, fmt.Errorf("loading %s needs cgo: %w", path, errors.ErrUnsupported)
}
