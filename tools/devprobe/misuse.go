//go:build cgo && gpu

package main

import "golang.org/x/sys/unix"

// misuseProbes ask for the exact codes, where the header lists only one for all.
func misuseProbes() []probe {
	ask := func(name, what string, misuse func(v virtual, granule uintptr) result) probe {
		return probe{"misuse/" + name, "What comes of " + what + "?", invalidValue, func(c *card) string {
			v := c.virtual()
			return misuse(v, v.granule).verdict()
		}}
	}
	return []probe{
		ask("free-mapped", "freeing a reservation that is still mapped", func(v virtual, granule uintptr) result {
			return call("cuMemAddressFree", v.mapped(v.create(granule, plain), granule), granule)
		}),
		ask("create-odd-size", "creating half a granule", func(v virtual, granule uintptr) result {
			return call("cuMemCreate", newWord(), granule/2, v.properties(plain), 0)
		}),
		ask("map-unaligned", "mapping at half a granule", func(v virtual, granule uintptr) result {
			return call("cuMemMap", v.reserve(2*granule)+granule/2, granule, 0, v.create(granule, plain), 0)
		}),
		ask("map-twice", "mapping over a mapping", func(v virtual, granule uintptr) result {
			return call("cuMemMap", v.mapped(v.create(granule, plain), granule), granule, 0, v.create(granule, plain), 0)
		}),
		ask("map-too-much", "mapping more than the memory has", func(v virtual, granule uintptr) result {
			return call("cuMemMap", v.reserve(2*granule), 2*granule, 0, v.create(granule, plain), 0)
		}),
		ask("map-unreserved", "mapping beyond a reservation", func(v virtual, granule uintptr) result {
			return call("cuMemMap", v.reserve(granule), 2*granule, 0, v.create(2*granule, plain), 0)
		}),
		ask("unmap-part", "unmapping half of a mapping", func(v virtual, granule uintptr) result {
			return call("cuMemUnmap", v.mapped(v.create(2*granule, plain), 2*granule), granule)
		}),
		ask("unmap-nothing", "unmapping what is not mapped", func(v virtual, granule uintptr) result {
			return call("cuMemUnmap", v.reserve(granule), granule)
		}),
		ask("access-unmapped", "setting access to what is not mapped", func(v virtual, granule uintptr) result {
			return call("cuMemSetAccess", v.reserve(granule), granule, v.readWrite(), 1)
		}),
		ask("release-twice", "releasing a handle twice", func(v virtual, granule uintptr) result {
			memory := v.create(granule, plain)
			must("cuMemRelease", memory)
			return call("cuMemRelease", memory)
		}),
		ask("export-private", "exporting memory that was not made shareable", func(v virtual, granule uintptr) result {
			return call("cuMemExportToShareableHandle", newWord(), v.create(granule, plain), descriptorHandle, 0)
		}),
		ask("import-other", "importing a descriptor that is not the driver's", func(virtual, uintptr) result {
			descriptor, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
			if err != nil {
				cannotAsk("memfd_create: %v", err)
			}
			return call("cuMemImportFromShareableHandle", newWord(), uintptr(descriptor), descriptorHandle)
		}),
	}
}
