// Package registry keeps the drivers that backends register from init.
package registry

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// Registry is a set of drivers by name. The zero value is empty.
type Registry[Driver interface{ Name() string }] struct {
	mu      sync.Mutex
	drivers map[string]Driver
}

// Add panics if the name is taken, since two backends of one name are a fault of the build.
func (r *Registry[Driver]) Add(driver Driver) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, taken := r.drivers[driver.Name()]; taken {
		panic("halyard: two drivers are named " + driver.Name())
	}
	if r.drivers == nil {
		r.drivers = map[string]Driver{}
	}
	r.drivers[driver.Name()] = driver
}

// All returns the drivers in order of name.
func (r *Registry[Driver]) All() []Driver {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.drivers), func(a, b Driver) int { return strings.Compare(a.Name(), b.Name()) })
}
