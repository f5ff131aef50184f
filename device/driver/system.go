package driver

// System says who makes a backend's cards, and what those need from the machine. Every field may be left out.
type System struct {
	Vendor    string // such as "NVIDIA"
	PCIVendor uint16
	Module    string // of the kernel
	// Precedence decides between the working backends of one machine if the user names none: the highest is taken, and of equals the first by name.
	Precedence int
	// Visible lists the variables that hide cards. The vendor's own comes first.
	Visible []string

	// ControlNodes are the files under /dev that every process needs, and CardNodes
	// is a pattern for those of single cards.
	ControlNodes []string
	CardNodes    string
	// MakeNodes says how to get nodes that are missing.
	MakeNodes string

	// Prerequisites says what it takes to get a capability that a card does not offer.
	Prerequisites map[Capability]string
	// Remedies says what to do about the vendor's errors, by name.
	Remedies map[string]string

	// RDMAMemory is the kind of the device's memory in libfabric: "cuda" for FI_HMEM_CUDA, "rocr" for FI_HMEM_ROCR.
	RDMAMemory string

	// TensorDevice is what the vendor's PyTorch and DLPack take its devices for: "cuda", "rocm", or
	// the name of its plug-in's device, such as "npu". "" is any plug-in that no other backend names.
	TensorDevice string

	// Companion is for a vendor whose libraries have another's names. It is a pattern for the name of a
	// file of its own, which such a library really is, links to, or lies beside.
	Companion string
}

// Describer is for a [Driver] that knows its [System], which devinfo and RDMA then go by.
// It must answer without the vendor's library.
type Describer interface {
	System() System
}

// SystemOf returns the System of a registered backend, or the zero value if it tells none.
func SystemOf(backend string) System {
	for _, d := range Registered() {
		if describer, describes := d.(Describer); describes && d.Name() == backend {
			return describer.System()
		}
	}
	return System{}
}
