package netconn

import (
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
)

var testProtocol = Protocol{Name: "test", Magic: [4]byte{'T', 'E', 'S', 'T'}, Version: 2}

// start runs one end of a new connection, and returns the other end and the outcome.
func start(t *testing.T, end func(net.Conn) error) (net.Conn, <-chan error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	near, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	far, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _ = listener.Close(), near.Close(), far.Close() })
	outcome := make(chan error, 1)
	go func() { outcome <- end(far) }()
	return near, outcome
}

func accepting(t *testing.T, secret string) func(net.Conn) error {
	certificate, err := NewCertificate()
	require.NoError(t, err)
	return func(conn net.Conn) error {
		_, err := testProtocol.Accept(conn, certificate, []byte(secret))
		return err
	}
}

func connecting(secret string) func(net.Conn) error {
	return func(conn net.Conn) error {
		_, err := testProtocol.Connect(conn, func(uint64) ([]byte, error) { return []byte(secret), nil })
		return err
	}
}

func TestBothEndsNeedTheSecret(t *testing.T) {
	for secret, want := range map[string]error{"right": nil, "wrong": ErrWrongSecret} {
		conn, listeners := start(t, accepting(t, "right"))
		assert.ErrorIs(t, connecting(secret)(conn), want)
		assert.ErrorIs(t, <-listeners, want)
	}
}

// The proxy has a TLS session with each end, and passes on what they say within it.
func TestAProofHoldsForOneSessionOnly(t *testing.T) {
	toListener, listeners := start(t, accepting(t, "right"))
	toDialler, diallers := start(t, connecting("right"))
	_, err := io.CopyN(toDialler, toListener, preambleSize)
	require.NoError(t, err)
	certificate, err := NewCertificate()
	require.NoError(t, err)
	up := tls.Client(toListener, &tls.Config{InsecureSkipVerify: true})
	down := tls.Server(toDialler, &tls.Config{Certificates: []tls.Certificate{certificate}})
	go func() { _, _ = io.Copy(up, down) }()
	go func() { _, _ = io.Copy(down, up) }()
	assert.ErrorIs(t, <-listeners, ErrWrongSecret)
	assert.ErrorIs(t, <-diallers, ErrWrongSecret)
}

func TestAnEndThatDoesNotEncryptIsToldTheVersion(t *testing.T) {
	plain := testProtocol
	plain.Version = 1
	conn, _ := start(t, accepting(t, "right"))
	assert.ErrorIs(t, plain.Prove(conn, []byte("right")), errs.ErrNotSupported)
	conn, _ = start(t, func(conn net.Conn) error { return plain.Challenge(conn, []byte("right")) })
	assert.ErrorIs(t, connecting("right")(conn), errs.ErrNotSupported)
}
