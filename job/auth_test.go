package job_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

// serve handles the connections to a new loopback port, until the test ends.
func serve(t *testing.T, handle func(net.Conn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { handle(conn); _ = conn.Close() })
		}
	})
	t.Cleanup(func() { _ = listener.Close(); serving.Wait() })
	return listener.Addr().String()
}

// recording is a buffer for any number of writers.
type recording struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (r *recording) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.buffer.Write(data)
}

func (r *recording) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.buffer.String()
}

func TestSetUpTrafficCannotBeRead(t *testing.T) {
	testutil.NoLeaks(t)
	hub, secret, token := testutil.FreeAddress(t), rand.Text(), rand.Text()
	var sent, received recording
	proxy := serve(t, func(near net.Conn) {
		far, err := net.Dial("tcp", hub)
		if err != nil {
			return // rank 1 tries again
		}
		var back sync.WaitGroup
		back.Go(func() { _, _ = io.Copy(near, io.TeeReader(far, &received)); _ = near.Close() })
		_, _ = io.Copy(far, io.TeeReader(near, &sent))
		_ = far.Close()
		back.Wait()
	})
	data := bytes.Repeat([]byte(token), 2000)
	testutil.All(t, 2, func(rank int) error {
		g, err := job.Join(t.Context(), job.Options{Rank: rank, Size: 2, Address: []string{hub, proxy}[rank], Secret: secret, Apart: true})
		if err != nil {
			return err
		}
		all, err := g.AllGather(t.Context(), data)
		assert.Equal(t, [][]byte{data, data}, all)
		return errors.Join(err, g.Close())
	})
	for _, traffic := range []string{sent.String(), received.String()} {
		assert.Greater(t, len(traffic), len(data), "the data took the proxy")
		for _, plain := range []string{token, secret, `"token"`, `"step"`} {
			assert.False(t, bytes.Contains([]byte(traffic), []byte(plain)), "%s is in the clear", plain)
		}
	}
}

// asNobody starts a rank as another user, and returns what waits for its output.
func asNobody(t *testing.T, env ...string) (finish func() (string, error)) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start a process as another user")
	}
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe") // its folder is closed to others
	cmd.Env, cmd.Dir, cmd.Stdout = append([]string{"TESTKIT_PROGRAM=tags", "GORACE=atexit_sleep_ms=0"}, env...), "/", &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	require.NoError(t, cmd.Start())
	return func() (string, error) {
		err := cmd.Wait()
		return output.String(), err
	}
}

func TestAJobWithNoSecretAdmitsOnlyItsOwnUser(t *testing.T) {
	const refusal = "admits only its own user"
	place := func(address string, rank int) []string {
		return append(testutil.Place("job", rank, 2), "HALYARD_ADDRESS="+address)
	}
	t.Run("another user's rank calls", func(t *testing.T) {
		address := testutil.FreeAddress(t)
		otherUser := asNobody(t, place(address, 1)...)
		leader := testutil.Start(t, "tags", place(address, 0))
		output, err := otherUser()
		require.Error(t, err)
		assert.Contains(t, output, refusal)
		testutil.Start(t, "tags", place(address, 1)).Finish(0)
		leader.Finish(0)
	})
	t.Run("another user's rank listens", func(t *testing.T) {
		address := testutil.FreeAddress(t)
		leader := asNobody(t, place(address, 0)...)
		assert.Contains(t, testutil.Start(t, "tags", place(address, 1)).Finish(1), refusal)
		for _, finish := range []func() (string, error){asNobody(t, place(address, 1)...), leader} {
			output, err := finish()
			require.NoError(t, err, output)
		}
	})
	t.Run("a secret admits any user", func(t *testing.T) {
		address := testutil.FreeAddress(t)
		guest := asNobody(t, append(place(address, 1), "HALYARD_SECRET=shared")...)
		testutil.Start(t, "tags", append(place(address, 0), "HALYARD_SECRET=shared")).Finish(0)
		output, err := guest()
		require.NoError(t, err, output)
	})
}

func TestASecretOnOneRankOnlyIsRefused(t *testing.T) {
	testutil.NoLeaks(t)
	for _, secrets := range [][]string{{"", "set"}, {"set", ""}} {
		address := testutil.FreeAddress(t)
		leader := make(chan []error)
		go func() { leader <- joinAll(t.Context(), "", job.Options{Size: 2, Address: address, Secret: secrets[0]}) }()
		assert.ErrorContains(t, joinAll(t.Context(), "", job.Options{Rank: 1, Size: 2, Address: address, Secret: secrets[1]})[0], "HALYARD_SECRET")
		assert.NoError(t, joinAll(t.Context(), "", job.Options{Rank: 1, Size: 2, Address: address, Secret: secrets[0]})[0])
		assert.NoError(t, (<-leader)[0])
	}
}

func TestARankOfAnotherReleaseIsRefused(t *testing.T) {
	testutil.NoLeaks(t)
	first := netconn.Protocol{Name: "job", Magic: [4]byte{'H', 'Y', 'J', 'B'}, Version: 1}
	address := serve(t, func(conn net.Conn) { assert.ErrorIs(t, first.Challenge(conn, nil), io.EOF, "no proof is sent") })
	err := joinAll(t.Context(), "", job.Options{Rank: 1, Size: 2, Address: address})[0]
	require.ErrorIs(t, err, errs.ErrNotSupported)
	assert.ErrorContains(t, err, "must run one release")

	address = testutil.FreeAddress(t)
	leader := make(chan []error)
	go func() {
		leader <- joinAll(t.Context(), "", job.Options{Size: 2, Address: address, Timeout: 2 * time.Second})
	}()
	var conn net.Conn
	require.Eventually(t, func() bool { conn, err = net.Dial("tcp", address); return err == nil }, time.Minute, time.Millisecond)
	assert.ErrorContains(t, first.Prove(conn, nil), "speaks version 2")
	require.NoError(t, conn.Close())
	assert.ErrorContains(t, (<-leader)[0], "another Halyard release")
}
