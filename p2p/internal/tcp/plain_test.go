package tcp

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/simd/prefetch"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// narrowPair has buffers far smaller than maxPacked, so that calls end within pieces.
func narrowPair(t *testing.T) (from, to *plainStream) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	open := func(fd int) *plainStream {
		require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 10_001))
		file := os.NewFile(uintptr(fd), "pair")
		socket, err := net.FileConn(file)
		require.NoError(t, err)
		require.NoError(t, file.Close())
		control, err := socket.(*net.UnixConn).SyscallConn()
		require.NoError(t, err)
		require.NoError(t, socket.SetDeadline(time.Now().Add(time.Minute)))
		p := newPlainStream(socket, control)
		t.Cleanup(p.close)
		return p
	}
	return open(fds[0]), open(fds[1])
}

// scattered makes total bytes of separate pieces, whose sizes go round the list.
func scattered(total int, sizes []int) (vector [][]byte) {
	for i := 0; total > 0; i++ {
		size := min(sizes[i%len(sizes)], total)
		vector, total = append(vector, make([]byte, size)), total-size
	}
	return vector
}

func TestPiecesSurvivePartialReadsAndWrites(t *testing.T) {
	content := make([]byte, 2*maxPacked+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	shapes := map[string][]int{
		"whole": {len(content)},
		"long":  {prefetch.Longest + 1},
		"short": {1000},
		"tiny":  {1, 61, 200},
		"empty": {0, 0, 777, 0},
		"mixed": append(slices.Repeat([]int{100}, 100), maxPacked),
	}
	for written, writtenSizes := range shapes {
		for read, readSizes := range shapes {
			t.Run(written+" to "+read, func(t *testing.T) {
				from, to := narrowPair(t)
				source, target := scattered(len(content), writtenSizes), scattered(len(content), readSizes)
				transport.Scatter(source, content)
				for unread := slices.Clone(target); len(unread) > 0; {
					// The second write finds the socket full, and the second read finds it empty.
					for i := 0; i < 2 && len(source) > 0; i++ {
						n, err := from.WriteSome(source)
						require.NoError(t, err)
						source = transport.Advance(source, n)
					}
					require.True(t, to.HasData(), "bytes were lost")
					for i := 0; i < 2 && len(unread) > 0; i++ {
						n, err := to.ReadSome(unread)
						require.NoError(t, err)
						unread = transport.Advance(unread, n)
					}
				}
				assert.True(t, bytes.Equal(content, slices.Concat(target...)), "the bytes differ")
				assert.False(t, to.HasData())
			})
		}
	}
}

func TestAPackedReadTakesOnlyWhatItHasRoomForAndTouchesNoMore(t *testing.T) {
	from, to := narrowPair(t)
	_, err := from.WriteSome([][]byte{[]byte("abc"), nil, []byte("defg")})
	require.NoError(t, err)
	for _, want := range []string{"abcde", "fg___", "_____"} {
		vector := [][]byte{[]byte("__"), nil, []byte("___")}
		_, err := to.ReadSome(vector)
		require.NoError(t, err)
		assert.Equal(t, want, string(slices.Concat(vector...)))
	}
	from.close()
	assert.True(t, to.HasData(), "a reader that spins must see the end")
	_, err = to.ReadSome(scattered(8, []int{4}))
	assert.ErrorIs(t, err, io.EOF)
}

func TestOnlyShortPiecesArePackedAndOnlySoMany(t *testing.T) {
	var d direction
	assert.Nil(t, d.packing(scattered(8, []int{8})))
	assert.Nil(t, d.packing(scattered(2*maxPacked, []int{prefetch.Longest + 1})))
	assert.Len(t, d.packing(scattered(2*maxPacked, []int{1000})), maxPacked)
	assert.Len(t, d.packing(scattered(8, []int{0, 4})), 8)
}
