package ccl_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/testutil"
)

// With one rank there is nobody to wait for, which leaves the cost of the checks.
func BenchmarkCallOverhead(b *testing.B) {
	ctx := b.Context()
	comm := testutil.Made(halyard.Init(ctx, halyard.Options{Backend: "host", Size: 1}))(b).Comm
	span := testutil.Made(comm.MemAlloc(16))(b).Span()
	send, recv := span.Slice(0, 8), span.Slice(8, 8)
	b.ReportAllocs()
	for b.Loop() {
		if err := comm.AllReduce(ctx, send, recv, ccl.Float32, ccl.Sum, nil); err != nil {
			require.NoError(b, err)
		}
	}
}
