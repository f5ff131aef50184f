package wire

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

var soundFrames = []Frame{
	{Kind: Write, Flags: Signals | Notifies, ID: 255, Ranges: []Range{{1, 2, 3}, {4, 5 << 32, 6}}, Signal: Range{7, 8, 9}, Note: []byte("a\x00b"), Payload: 9},
	{Kind: Read, Ranges: []Range{{1, 0, MaxPayload}}},
	{Kind: Reply, Payload: 5},
	{Kind: Reply, Flags: Failed, Note: []byte(`{"text":"no","classes":64}`)},
	{Kind: Reply, Note: JSON(Offer{Key: []byte{1}})},
	{Kind: Message, Flags: Tagged, Word: math.MaxUint64, Note: []byte("short")},
	{Kind: Message, Ranges: []Range{{1, 0, 5 << 30}}},
	{Kind: Release, Word: 1}, {Kind: Withdraw, Word: 1}, {Kind: Credit, Word: 1},
	{Kind: Borrow, Word: 1}, {Kind: Recall, Word: 1}, {Kind: Unmap, Word: 1},
}

func TestFramesSurviveTheWire(t *testing.T) {
	for _, want := range soundFrames {
		got, err := new(Decoder).Next(bytes.NewReader(want.Append(nil)))
		require.NoError(t, err)
		if len(got.Note) == 0 {
			got.Note = nil
		}
		assert.Equal(t, want, *got)
	}
}

func TestFramesOverALimitAreRefused(t *testing.T) {
	for name, f := range map[string]Frame{
		"no kind":          {},
		"unknown kind":     {Kind: Admit + 1},
		"unknown flag":     {Kind: Write, Flags: 0x80},
		"id":               {Kind: Read, ID: MaxRequests},
		"ranges":           {Kind: Read, Ranges: make([]Range, MaxRanges+1)},
		"note":             {Kind: Write, Note: make([]byte, MaxNote+1)},
		"eager":            {Kind: Message, Note: make([]byte, MaxEager+1)},
		"payload":          {Kind: Reply, Payload: MaxPayload + 1},
		"read":             {Kind: Read, Ranges: []Range{{Len: MaxPayload}, {Len: 1}}},
		"lengths wrap":     {Kind: Write, Ranges: []Range{{Len: 2}, {Len: math.MaxUint64}}, Payload: 1},
		"lengths disagree": {Kind: Write, Ranges: []Range{{Len: 2}}, Payload: 1},
		"bytes and range":  {Kind: Message, Ranges: []Range{{}}, Note: []byte{1}},
		"failed with data": {Kind: Reply, Flags: Failed, Payload: 1},
	} {
		_, err := new(Decoder).Next(bytes.NewReader(f.Append(nil)))
		assert.ErrorIs(t, err, errs.ErrInvalidArgument, name)
	}
}

// FuzzFrames checks that whatever is accepted is within the limits, and has one encoding.
func FuzzFrames(f *testing.F) {
	var all []byte
	for _, frame := range soundFrames {
		f.Add(frame.Append(nil))
		all = frame.Append(all)
	}
	f.Add(all)
	f.Fuzz(func(t *testing.T, input []byte) {
		var decoder Decoder
		for in := bytes.NewReader(input); ; {
			start := len(input) - in.Len()
			frame, err := decoder.Next(in)
			require.LessOrEqual(t, len(decoder.room), MaxNote+rangeSize*(MaxRanges+1))
			if err != nil {
				return
			}
			require.Equal(t, input[start:len(input)-in.Len()], frame.Append(nil))
			require.Equal(t, len(frame.Append(nil))+frame.Payload, Needed(input[start:]))
			require.LessOrEqual(t, frame.Payload, MaxPayload)
			require.Less(t, frame.ID, uint32(MaxRequests))
			require.Equal(t, frame.Flags&Failed != 0, frame.Failure() != nil)
		}
	})
}

var soundMetadata = Metadata{
	Identity: Identity{7, TokenOf("secret")}, Name: "prefill", Network: 9,
	Endpoints: []Endpoint{{"shm", "a.sock"}, {"tcp", "[::1]:7000"}},
	Regions:   []Region{{"kv", Key{7, 1, 5 << 30, true}}, {"weights", Key{7, 2, 1, false}}},
}

func TestMetadataSurvivesAndDamageIsSeen(t *testing.T) {
	blob := soundMetadata.Encode()
	got, err := ParseMetadata(blob)
	require.NoError(t, err)
	assert.Equal(t, soundMetadata, *got)
	for i := range blob {
		_, err := ParseMetadata(blob[:i])
		assert.Error(t, err, "cut at %d", i)
		damaged := slices.Clone(blob)
		damaged[i] ^= 2
		_, err = ParseMetadata(damaged)
		assert.Error(t, err, "damaged at %d", i)
		assert.Equal(t, i == len(metadataMagic), errors.Is(err, errs.ErrNotSupported), "only another version is not supported")
	}
	_, err = ParseMetadata(make([]byte, MaxMetadata+1))
	assert.ErrorContains(t, err, "over the limit")
}

// FuzzMetadata supplies the checksum, which would otherwise hide the parser from the fuzzer.
func FuzzMetadata(f *testing.F) {
	for _, m := range []Metadata{soundMetadata, {Identity: Identity{Engine: 1}}} {
		blob := m.Encode()
		f.Add(blob[:len(blob)-checksumSize])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, blob := range [][]byte{body, le.AppendUint32(slices.Clip(body), crc32.ChecksumIEEE(body))} {
			if m, err := ParseMetadata(blob); err == nil {
				require.Equal(t, blob, m.Encode())
			}
		}
	})
}

// tapped records what is written.
type tapped struct {
	net.Conn
	written bytes.Buffer
}

func (c *tapped) Write(p []byte) (int, error) { return io.MultiWriter(&c.written, c.Conn).Write(p) }

func shake(t *testing.T, listener, dialler Identity) (sent []byte, listeners, diallers error) {
	a, b := net.Pipe()
	tap, done := &tapped{Conn: b}, make(chan error)
	go func() { done <- listener.Challenge(a) }()
	diallers = dialler.Prove(tap)
	require.NoError(t, b.Close())
	return tap.written.Bytes(), <-done, diallers
}

func TestHandshake(t *testing.T) {
	id := Identity{7, TokenOf("secret")}
	sent, listeners, diallers := shake(t, id, Identity{Token: id.Token})
	require.NoError(t, errors.Join(listeners, diallers))
	assert.False(t, bytes.Contains(sent, id.Token[:]))
	replay := struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(sent), io.Discard}
	assert.ErrorIs(t, id.Challenge(replay), netconn.ErrWrongSecret)

	_, listeners, diallers = shake(t, id, Identity{7, TokenOf("guess")})
	assert.ErrorIs(t, listeners, netconn.ErrWrongSecret)
	assert.ErrorIs(t, diallers, netconn.ErrWrongSecret)

	sent, _, diallers = shake(t, id, Identity{8, id.Token})
	assert.ErrorIs(t, diallers, errs.ErrPeerLost)
	assert.Empty(t, sent)
}

func TestARecordOverItsLimitIsNotRead(t *testing.T) {
	_, err := netconn.ReadRecord[Hello](bytes.NewReader([]byte{255, 255, 255, 255}), MaxRecord)
	assert.ErrorContains(t, err, "over the limit")
}
