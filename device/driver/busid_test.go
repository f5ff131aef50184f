package driver_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

func TestParseBusID(t *testing.T) {
	for text, want := range map[string]string{
		"0000:1a:00.0": "0000:1a:00.0", "00000000:1A:00.0": "0000:1a:00.0", "1a:1F.7": "0000:1a:1f.7",
		"0000:1a:00": "0000:1a:00.0", "10000:01:00.0": "10000:01:00.0", "0008:C1:00.1\x00\x00\n": "0008:c1:00.1",
	} {
		id, err := driver.ParseBusID(text)
		require.NoError(t, err)
		assert.Equal(t, want, id.String())
	}
	for _, text := range []string{"", "3", "1a:00", "0000:1a:20.0", "0000:1a:00.8", "0000:100:00.0", "100000000:00:00.0", "0000:1g:00.0", "0:0:0:0.0"} {
		_, err := driver.ParseBusID(text)
		require.ErrorIs(t, err, errs.ErrInvalidArgument, text)
	}
}

func TestBusIDsSurviveTextAndJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id := driver.BusID{
			Domain: rapid.Uint32().Draw(t, "domain"), Bus: rapid.Uint8().Draw(t, "bus"),
			Device: rapid.Uint8Max(31).Draw(t, "device"), Function: rapid.Uint8Max(7).Draw(t, "function"),
		}
		encoded, err := json.Marshal(id)
		require.NoError(t, err)
		var decoded driver.BusID
		require.NoError(t, json.Unmarshal([]byte(strings.ToUpper(string(encoded))), &decoded))
		assert.Equal(t, id, decoded)
	})
}
