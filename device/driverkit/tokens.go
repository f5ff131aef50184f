package driverkit

import (
	"bytes"
	"sync"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// Tokens is for a library that exports physical memory as a token, and lets a process export or
// import each only once, and never both. A backend has one, whose zero value is ready. Its mu
// is held across the library's calls.
type Tokens struct {
	mu       sync.Mutex
	memories map[driver.Physical]*memory
	byToken  map[string]driver.Physical
	mappings map[driver.Address]driver.Physical
	unmapped map[driver.Address]bool // mappings of which only the reference is left
}

// memory stands for one reference of the library's. Its users are our references and mappings.
type memory struct {
	users  int
	device int
	token  []byte // nil until it is exported
}

// countedVMM is one device's view of the table.
type countedVMM struct {
	driver.VMM
	*Tokens
	device int
	peers  driver.PeerAccessor
}

// Wrap returns a device's VMM without those limits. The inner one is asked to retain only what
// another library has mapped, and is given the start of that mapping. It sets access to one mapping at a time.
func (t *Tokens) Wrap(inner driver.VMM, device int, peers driver.PeerAccessor) driver.VMM {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.memories == nil {
		t.memories, t.byToken = map[driver.Physical]*memory{}, map[string]driver.Physical{}
		t.mappings, t.unmapped = map[driver.Address]driver.Physical{}, map[driver.Address]bool{}
	}
	return &countedVMM{inner, t, device, peers}
}

// use counts one more user. The caller holds mu.
func (v *countedVMM) use(p driver.Physical, err error) (driver.Physical, error) {
	if err != nil {
		return 0, err
	}
	if v.memories[p] == nil {
		v.memories[p] = &memory{device: v.device}
	}
	v.memories[p].users++
	return p, nil
}

func (v *countedVMM) CreatePhysical(size int) (driver.Physical, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.use(v.VMM.CreatePhysical(size))
}

func (v *countedVMM) RetainPhysical(address driver.Address) (driver.Physical, error) {
	base, _, err := v.MappingAt(address)
	if err != nil {
		return 0, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	p, ours := v.mappings[base]
	if !ours {
		p, err = v.VMM.RetainPhysical(base)
	}
	if !ours && err == nil && v.memories[p] != nil {
		err = v.VMM.ReleasePhysical(p) // we have a reference already
	}
	return v.use(p, err)
}

func (v *countedVMM) ReleasePhysical(p driver.Physical) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.drop(p)
}

// drop ends one use. The caller holds mu.
func (v *countedVMM) drop(p driver.Physical) error {
	m := v.memories[p]
	if m.users > 1 {
		m.users--
		return nil
	}
	err := v.VMM.ReleasePhysical(p)
	if lifetime.Undone(err) {
		delete(v.memories, p)
		delete(v.byToken, string(m.token))
	}
	return err
}

func (v *countedVMM) ExportPhysical(p driver.Physical) (driver.Export, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	m := v.memories[p]
	if m.token == nil {
		export, err := v.VMM.ExportPhysical(p)
		if err != nil {
			return driver.Export{}, err
		}
		m.token, v.byToken[string(export.Bytes)] = export.Bytes, p
	}
	return driver.Export{Bytes: bytes.Clone(m.token)}, nil
}

func (v *countedVMM) ImportPhysical(e driver.Export) (driver.Physical, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	p, known := v.byToken[string(e.Bytes)]
	switch {
	case known && v.memories[p].device == v.device:
		return v.use(p, nil)
	case known:
		return v.use(p, v.peers.EnablePeerAccess(v.memories[p].device))
	}
	p, err := v.use(v.VMM.ImportPhysical(e))
	if err == nil {
		v.memories[p].token, v.byToken[string(e.Bytes)] = bytes.Clone(e.Bytes), p
	}
	return p, err
}

func (v *countedVMM) Map(address driver.Address, size int, p driver.Physical) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	_, err := v.use(p, v.VMM.Map(address, size, p))
	if err == nil {
		v.mappings[address] = p
	}
	return err
}

func (v *countedVMM) SetAccess(address driver.Address, size int) error {
	for end := address + driver.Address(size); address < end; address += driver.Address(size) {
		var err error
		_, size, err = v.MappingAt(address)
		if err == nil {
			err = v.VMM.SetAccess(address, size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Unmap may fail between unmapping and releasing. Its next call then only releases.
func (v *countedVMM) Unmap(address driver.Address, size int) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.unmapped[address] {
		if err := v.VMM.Unmap(address, size); !lifetime.Undone(err) {
			return err
		}
		v.unmapped[address] = true
	}
	err := v.drop(v.mappings[address])
	if lifetime.Undone(err) {
		delete(v.mappings, address)
		delete(v.unmapped, address)
	}
	return err
}
