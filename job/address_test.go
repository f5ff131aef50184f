package job_test

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

func setenv(t *testing.T, assignments string) {
	for assignment := range strings.SplitSeq(assignments, " ") {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
}

func TestWhereRanksMeet(t *testing.T) {
	own, err := os.Hostname()
	require.NoError(t, err)
	const pod, byHand, hashed = "RANK=1 WORLD_SIZE=2 MASTER_PORT=60004 MASTER_ADDR=", "HALYARD_RANK=1 HALYARD_SIZE=2 HALYARD_ADDRESS=", `:2[0-8]\d{3}$`
	for variables, want := range map[string]string{
		pod + "127.0.0.1 LOCAL_WORLD_SIZE=1":             `^127\.0\.0\.1` + hashed,
		pod + "master-0 HALYARD_SECRET=s":                "^master-0" + hashed,
		pod + "[fd00::1] HALYARD_SECRET=s":               `^\[fd00::1\]` + hashed,
		pod + "head HALYARD_SECRET=s LOCAL_WORLD_SIZE=2": "^$",
		pod + "LOCALHOST HALYARD_SECRET=s":               "^$",
		pod + own:                                        "^$",
		byHand + "LOCALHOST":                             "^localhost" + hashed,
		byHand + "\uFEFFLocalHost:7\r\n":                 "^localhost:7$",
		byHand + "::1":                                   `^\[::1\]` + hashed,
		byHand + "[::1]:7":                               `^\[::1\]:7$`,
	} {
		t.Run(variables, func(t *testing.T) {
			setenv(t, variables)
			address, err := job.AddressOf(job.Options{})
			require.NoError(t, err)
			assert.Regexp(t, want, address)
		})
	}
}

func TestRankZeroFailsSoonIfItsPortIsTaken(t *testing.T) {
	t.Parallel()
	silent := func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }
	for name, hold := range map[string]func(*testing.T) string{
		"a server that waits":    func(t *testing.T) string { return serve(t, silent) },
		"a server that hangs up": func(t *testing.T) string { return serve(t, func(net.Conn) {}) },
		"a server that greets": func(t *testing.T) string {
			return serve(t, func(conn net.Conn) { _, _ = io.WriteString(conn, "220 a mail server is ready to serve you\r\n") })
		},
		"an outgoing connection": func(t *testing.T) string {
			return testutil.Made(net.Dial("tcp", serve(t, silent)))(t).LocalAddr().String()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := hold(t)
			_, err := job.Join(t.Context(), job.Options{Size: 2, Address: address, Timeout: 30 * time.Second})
			require.ErrorIs(t, err, errs.ErrInvalidArgument, "and not the timeout")
			assert.ErrorContains(t, err, "something else holds the port of "+address+"; choose another in HALYARD_ADDRESS")
		})
	}
}

func TestValuesAsPeopleSaveThem(t *testing.T) {
	for _, c := range []struct{ before, after, address string }{{"", "\n", ""}, {"", "\r", ""}, {" ", " ", ""}, {"\uFEFF", "\r\n", testutil.FreeAddress(t)}} {
		saved := func(value string) string { return c.before + value + c.after }
		t.Setenv("HALYARD_JOB", saved("name"))
		t.Setenv("HALYARD_SECRET", saved("secret"))
		t.Setenv("HALYARD_ADDRESS", saved(c.address))
		t.Setenv("HALYARD_SILENCE", saved("45"))
		options := []job.Options{{Name: "name", Secret: "secret", Address: c.address}, {Name: saved("name"), Secret: saved("secret"), Address: saved(c.address)}, {}}
		testutil.All(t, 3, func(rank int) error {
			options[rank].Rank, options[rank].Size, options[rank].Timeout = rank, 3, 30*time.Second
			g, err := job.Join(t.Context(), options[rank])
			if err != nil {
				return err
			}
			assert.Equal(t, 45*time.Second, g.Silence())
			return g.Close()
		})
	}
}

func TestErrorsCutLongValuesAndShowNoSecret(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	for i, variables := range []string{
		"HALYARD_SILENCE=" + long,
		"HALYARD_RANK=1 HALYARD_SIZE=2 HALYARD_ADDRESS=" + long,
		"HALYARD_RANK=1 HALYARD_SIZE=2 HALYARD_ADDRESS=fe80::1%" + long,
		"HALYARD_RANK=1 HALYARD_SIZE=99999 HALYARD_JOB=" + long,
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=" + long,
		"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=1 HALYARD_JOB=" + long,
	} {
		t.Run(string(rune('a'+i)), func(t *testing.T) {
			setenv(t, variables+" HALYARD_SECRET=hunter2")
			_, err := job.AddressOf(job.Options{})
			require.ErrorIs(t, err, errs.ErrInvalidArgument)
			assert.NotContains(t, err.Error(), long[:201])
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
}
