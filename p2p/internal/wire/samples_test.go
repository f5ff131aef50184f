package wire

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/cluster/netconn"
)

// The samples of a version never change: see docs/compatibility.md.
func sample(t *testing.T, name string) []byte {
	content, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return content
}

var sampled = Identity{Engine: 0x1122334455667788, Token: TokenOf("sample")}

func TestMetadataOfVersion1OpensWhole(t *testing.T) {
	got, err := ParseMetadata(sample(t, "v1/metadata"))
	require.NoError(t, err)
	assert.Equal(t, &Metadata{
		Identity: sampled, Name: "decode", Network: 99,
		Endpoints: []Endpoint{{"shm", "@sample"}, {"tcp", "127.0.0.1:7000"}},
		Regions:   []Region{{"kv", Key{sampled.Engine, 1<<32 | 5, 5 << 30, true}}, {"weights", Key{sampled.Engine, 2<<32 | 6, 4096, false}}},
	}, got)
}

func TestAFrameOfVersion1IsRead(t *testing.T) {
	got, err := new(Decoder).Next(bytes.NewReader(sample(t, "v1/frame")))
	require.NoError(t, err)
	assert.Equal(t, &Frame{
		Kind: Write, Flags: Signals | Notifies, ID: 255,
		Ranges: []Range{{1, 2, 3}, {4, 5 << 32, 6}}, Signal: Range{7, 8, 9}, Note: []byte("done"), Payload: 9,
	}, got)
}

// replay gives one end what the other sent, and its own nonce of that day. It must send the same again.
func replay(t *testing.T, own, other, nonce string, end func(io.ReadWriter)) {
	defer func(random io.Reader) { rand.Reader = random }(rand.Reader)
	rand.Reader = strings.NewReader(strings.Repeat(nonce, 16))
	var sent bytes.Buffer
	end(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(sample(t, other)), &sent})
	assert.Equal(t, sample(t, own), sent.Bytes())
}

func TestTheHandshakeOfVersion1IsSpoken(t *testing.T) {
	hello, welcome := Hello{Engine: 7, Name: "prefill", Epoch: 1}, Welcome{Epoch: 2}
	replay(t, "v1/listener", "v1/dialler", "L", func(conn io.ReadWriter) {
		require.NoError(t, sampled.Challenge(conn))
		got, err := netconn.ReadRecord[Hello](conn, MaxRecord)
		require.NoError(t, err)
		assert.Equal(t, hello, got)
		require.NoError(t, netconn.WriteRecord(conn, welcome))
	})
	replay(t, "v1/dialler", "v1/listener", "D", func(conn io.ReadWriter) {
		require.NoError(t, sampled.Prove(conn))
		require.NoError(t, netconn.WriteRecord(conn, hello))
		got, err := netconn.ReadRecord[Welcome](conn, MaxRecord)
		require.NoError(t, err)
		assert.Equal(t, welcome, got)
	})
}
