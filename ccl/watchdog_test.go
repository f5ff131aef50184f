package ccl_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestTheWatchdogsVariableIsReadAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"": 0, "0": 0, "Off": 0, "600": 10 * time.Minute, "10m": 10 * time.Minute, "1.5": 1500 * time.Millisecond, "\ufeff 30S\r\n": 30 * time.Second,
	} {
		t.Run(text, func(t *testing.T) {
			t.Setenv("HALYARD_WATCHDOG", text)
			assert.Equal(t, want, newComms(t, 1)[0].Watchdog())
		})
	}
	for _, text := range []string{"on", "-5s", "soon"} {
		t.Run(text, func(t *testing.T) {
			t.Setenv("HALYARD_WATCHDOG", text)
			dev := testutil.Made(device.Open("host", 0, device.Options{}))(t)
			_, err := ccl.New(t.Context(), testutil.Groups(t, 1)[0], dev, ccl.Options{})
			testutil.Refused(t, err, errs.ErrInvalidArgument, "HALYARD_WATCHDOG")
			assert.Negative(t, testutil.Comms(t, ccl.Options{Watchdog: -1})[0].Watchdog(), "the option outranks it")
		})
	}
}

// lines takes each record that a logger writes.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestALongWaitLogsOneWarningThatNamesTheRank(t *testing.T) {
	const warnAfter = 200 * time.Millisecond
	for _, transport := range []ccl.Transport{"auto", "tcp"} {
		t.Run(string(transport), func(t *testing.T) {
			warnings := make(lines, 100)
			plain := ccl.Options{Transport: transport}
			warning := plain.WarningAfter(warnAfter)
			warning.Logger = slog.New(slog.NewTextHandler(warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
			comms := testutil.Comms(t, warning, plain, plain)
			requireUsable(t, comms)
			for len(warnings) > 0 { // a busy machine may have been slow already
				<-warnings
			}
			for i, stream := range []*device.Stream{nil, newStream(t, comms[0])} {
				var line string
				testutil.All(t, len(comms), func(rank int) error {
					switch {
					case rank == 0 && stream != nil:
						return cmp.Or(comms[0].Barrier(t.Context(), stream), stream.Wait(t.Context()))
					case rank == 1:
						line = <-warnings
						time.Sleep(2 * warnAfter)
					}
					return comms[rank].Barrier(t.Context(), nil)
				})
				require.Empty(t, warnings)
				assert.Contains(t, line, fmt.Sprintf(`call="Barrier (collective %d)" awaiting="rank 1" cause="rank 1 is behind (host `, i+2))
				assert.Contains(t, line, fmt.Sprintf("process %d; its last call is", os.Getpid()))
			}
		})
	}
}
