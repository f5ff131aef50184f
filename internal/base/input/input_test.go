package input_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/internal/base/input"
)

func TestCleaning(t *testing.T) {
	for _, text := range []string{"A b", "A b\n", "A b\r\n", "\uFEFFA b\r", " \uFEFF\tA b\u00a0"} {
		assert.Equal(t, "A b", input.Clean(text))
		assert.Equal(t, "a b", input.Keyword(text))
	}
	assert.Equal(t, []string{"A", "b", "c", "d"}, input.List("\uFEFFA, b c,,d,\r\n"))
	assert.Empty(t, input.List(" ,\n"))
}

func TestQuote(t *testing.T) {
	full := strings.Repeat("x", 200)
	assert.Equal(t, `"`+full+`"`, input.Quote(full))
	assert.Equal(t, `"`+full+`"... (201 bytes)`, input.Quote(full+"x"))
	assert.Equal(t, `"`+full[1:]+`"... (201 bytes)`, input.Quote(full[1:]+"é"))
	assert.Equal(t, `"`+strings.Repeat(`\xff`, 50)+`"... (100000 bytes)`, input.Quote(strings.Repeat("\xff", 100000)))
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.StringN(0, 300, -1), rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 300), func(b []byte) string { return string(b) })).Draw(t, "text")
		got := input.Quote(text)
		if whole := strconv.Quote(text); len(whole) <= 202 {
			require.Equal(t, whole, got)
			return
		}
		quoted, err := strconv.QuotedPrefix(got)
		require.NoError(t, err)
		require.LessOrEqual(t, len(quoted), 202)
		start, err := strconv.Unquote(quoted)
		require.NoError(t, err)
		require.True(t, strings.HasPrefix(text, start))
	})
}

func TestDuration(t *testing.T) {
	for want, texts := range map[time.Duration][]string{
		0:                      {"0", "0s"},
		-time.Second:           {"-1", "-1s"},
		5 * time.Microsecond:   {"5us", "5µs"},
		500 * time.Millisecond: {".5", "0.5", "500ms", "500 MS"},
		30 * time.Second:       {"30", "030", "+30", "30.", "30s", "30 s", "30S", "\uFEFF30\r\n", "30sec", "30 Seconds"},
		90 * time.Second:       {"1m30s", "1m 30s", "1.5min", "1 minute 30 secs"},
		3 * time.Hour:          {"3h", "3 hours", "3hr"},
	} {
		for _, text := range texts {
			got, err := input.Duration(text)
			require.NoError(t, err)
			assert.Equal(t, want, got, text)
		}
	}
	for _, text := range []string{"", "s", "soon", "3 0", "3 0s", "1m30", "1 m s", "1,5", "1e3", "NaN", "inf", "0x10", "1:30", "3 months"} {
		_, err := input.Duration(text)
		require.ErrorContains(t, err, "is not a duration", text)
	}
	for _, text := range []string{"9223372037", "2562048h", strings.Repeat("9", 100000)} {
		_, err := input.Duration(text)
		require.ErrorContains(t, err, "too long")
		assert.Less(t, len(err.Error()), 300)
	}
}

func TestFind(t *testing.T) {
	names := []string{"all_reduce", "reduce", "Acme", "acme"}
	for typed, want := range map[string]string{"AllReduce": "all_reduce", "all-reduce\r": "all_reduce", "acme": "acme", "ACME": "Acme", "all": "", "": ""} {
		got, found := input.Find(names, typed)
		assert.Equal(t, want, got, typed)
		assert.Equal(t, want != "", found, typed)
	}
}

func TestShortening(t *testing.T) {
	long := strings.Repeat("a\n", 50000)
	assert.Equal(t, "a b", input.Brief("a b"))
	assert.Equal(t, input.Quote(long), input.Brief(long))
	assert.Equal(t, `open a: "a" is bad`, input.Shorten(`open a: "a" is bad`, "a"))
	assert.Equal(t, "open "+input.Quote(long)+": it is bad", input.Shorten("open "+long+": "+strconv.Quote(long)+" is bad", long))
}
