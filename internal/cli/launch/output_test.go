package launch

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func twoStreams() (console *bytes.Buffer, streams [2]*stream) {
	console = new(bytes.Buffer)
	o := &output{tagged: true}
	return console, [2]*stream{{output: o, tag: "[0] ", console: console}, {output: o, tag: "[1] ", console: console}}
}

func (s *stream) say(text string) { _, _ = s.Write([]byte(text)) }

func TestLinesStayWholeHoweverTheyAreCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		console, streams := twoStreams()
		var sent, got [2]string
		for _, piece := range rapid.SliceOf(rapid.StringMatching(`[01][ab\n]{1,5}`)).Draw(t, "pieces") {
			sent[piece[0]-'0'] += piece[1:]
			streams[piece[0]-'0'].say(piece[1:])
		}
		for i, s := range streams {
			s.flush()
			if sent[i] != "" {
				sent[i] = strings.TrimSuffix(sent[i], "\n") + "\n"
			}
		}
		for line := range strings.Lines(console.String()) {
			require.Regexp(t, `^\[[01]\] [ab]*\n$`, line)
			got[line[1]-'0'] += line[len("[0] "):]
		}
		require.Equal(t, sent, got)
	})
}

func TestProgressBarsAreShownAsTheyCome(t *testing.T) {
	console, streams := twoStreams()
	streams[0].say("10%\r20%")
	assert.Equal(t, "[0] 10%\r[0] 20%", console.String())
	streams[1].say("CRLF\r")
	streams[1].say("\n")
	streams[0].say("\r30%")
	streams[0].flush()
	assert.Equal(t, "[0] 10%\r[0] 20%\n[1] CRLF\r\n[0] \r[0] 30%\n", console.String())
}

func TestAnEndlessLineTakesBoundedMemory(t *testing.T) {
	console, streams := twoStreams()
	const pieces = 3 * maxLine / pipeSize
	for range pieces + 1 {
		streams[0].say(strings.Repeat("x", pipeSize))
		require.Less(t, len(streams[0].partial), maxLine)
	}
	streams[1].say("other\n")
	streams[0].flush()
	want := "[0] " + strings.Repeat("x", pieces*pipeSize) + "\n[1] other\n[0] " + strings.Repeat("x", pipeSize) + "\n"
	assert.Zero(t, strings.Compare(want, console.String()))
}
