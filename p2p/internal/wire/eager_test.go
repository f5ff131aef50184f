package wire

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheShortFormsAgreeWithTheGeneralOnes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		sent := Frame{Kind: Message, Flags: Flags(random.Uint32()) & (Tagged | Lazy | Quiet), Word: random.Uint64(), Note: bytes.Repeat([]byte{7}, random.IntN(40))}
		room := make([]byte, 100)
		encoded := room[:PutEager(room, sent.Flags, sent.Word, sent.Note)]
		require.Equal(t, sent.Append(nil), encoded)

		encoded[random.IntN(HeaderSize)] ^= byte(1 << random.IntN(12))
		encoded = encoded[:len(encoded)-random.IntN(8)/7]
		flags, id, word, note := ParseEager(encoded)
		f, err := new(Decoder).Next(bytes.NewReader(encoded))
		require.Equal(t, err == nil && f.Kind == Message && len(f.Ranges) == 0, note != nil)
		if note != nil {
			require.Equal(t, []any{f.Flags, f.ID, f.Word, string(f.Note)}, []any{flags, id, word, string(note)})
		}
	}
}
