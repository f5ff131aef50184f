package driver

// ABI is what a binding assumes of a vendor's headers, which "devinfo abi" checks with a C++ compiler.
type ABI struct {
	// Headers are the vendor's, as #include names them. Before them come Defines, and after them
	// Declarations, which is the binding's own C.
	Headers, Defines []string
	Declarations     string
	Claims           []Claim
	// ShimFile, if set, is a library that is built from ShimSource, C++ that follows the declarations.
	ShimFile, ShimSource string
	// CheckedAgainst names the releases of the real headers that the claims have been checked against, if any.
	CheckedAgainst string
}

// Claim is a constant expression of C++ that must be true. It may compare the binding's declarations
// with the vendor's by SAME_FUNCTION(pointer type, function), SAME_STRUCT(ours, theirs)
// and SAME_FIELD(ours, field, theirs, field).
type Claim struct {
	Expression string
	// Optional allows for headers that lack its names.
	Optional bool
}

// Binder is for a device driver or collective library that declares a vendor's ABI itself.
// It must answer without the vendor's library.
type Binder interface {
	ABI() ABI
}
