package testutil

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// OpensWhole checks that a stored JSON sample passes through today's Document with every
// value in its place. The document may have gained keys.
func OpensWhole[Document any](tb testing.TB, path string) {
	tb.Helper()
	stored, err := os.ReadFile(path)
	require.NoError(tb, err)
	var document Document
	require.NoError(tb, json.Unmarshal(stored, &document))
	again, err := json.Marshal(document)
	require.NoError(tb, err)
	assert.Subset(tb, leaves("", again), leaves("", stored), path)
}

// leaves returns each plain value behind its path.
func leaves(path string, value json.RawMessage) (found []string) {
	var members map[string]json.RawMessage
	var elements []json.RawMessage
	var text string
	switch {
	case json.Unmarshal(value, &members) == nil:
		for key, member := range members {
			found = append(found, leaves(path+"."+key, member)...)
		}
	case json.Unmarshal(value, &elements) == nil:
		for i, element := range elements {
			found = append(found, leaves(fmt.Sprintf("%s[%d]", path, i), element)...)
		}
	case json.Unmarshal(value, &text) == nil: // however it was escaped
		found = append(found, fmt.Sprintf("%s=%q", path, text))
	default:
		found = append(found, fmt.Sprintf("%s=%s", path, value))
	}
	return found
}
