package netconn

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"net"
)

// An encrypted connection begins with the listener's preamble in the clear, by which a
// dialler of any version tells what listens. TLS 1.3 follows, and within it the proofs.
// Their key is made from the secret and the TLS session, so they hold for no other
// session, and a recording has nothing to test guesses against.

// stretchRounds makes each guess cost some tens of milliseconds.
const stretchRounds = 1 << 18

// Stretch is for a secret that a person chose. Whoever poses as the listener gets a
// dialler's proof, and can test guesses against that.
func Stretch(secret, salt string) ([]byte, error) {
	return pbkdf2.Key(sha256.New, secret, []byte("halyard "+salt), stretchRounds, sha256.Size)
}

// NewCertificate makes what [Protocol.Accept] needs. It authenticates nothing: the proofs do.
func NewCertificate() (tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: private}, err
}

// Accept is [Protocol.Challenge] for a connection that is to be encrypted.
func (p Protocol) Accept(conn net.Conn, certificate tls.Certificate, secret []byte) (net.Conn, error) {
	if _, err := conn.Write(p.preamble()); err != nil {
		return nil, err
	}
	session := tls.Server(conn, &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true})
	key, err := sessionKey(session, secret)
	if err != nil {
		return nil, err
	}
	return encrypted{session, conn}, p.Challenge(session, key)
}

// Connect is [Protocol.Prove] for a connection that is to be encrypted. The secret may depend on the listener's instance.
func (p Protocol) Connect(conn net.Conn, secretFor func(instance uint64) ([]byte, error)) (net.Conn, error) {
	preamble, err := p.readPreamble(conn)
	if err != nil {
		return nil, err
	}
	secret, err := secretFor(binary.LittleEndian.Uint64(preamble[instanceAt:]))
	if err != nil {
		return nil, err
	}
	session := tls.Client(conn, &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}) // the listener's proof stands for its certificate
	key, err := sessionKey(session, secret)
	if err != nil {
		return nil, err
	}
	return encrypted{session, conn}, p.Prove(session, key)
}

func sessionKey(session *tls.Conn, secret []byte) ([]byte, error) {
	if err := session.Handshake(); err != nil {
		return nil, err
	}
	state := session.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, sha256.Size) // RFC 9266
	mac := hmac.New(sha256.New, secret)
	mac.Write(binding)
	return mac.Sum(nil), err
}

// encrypted closes without TLS's closing message, which could wait for a peer that does not read.
type encrypted struct {
	*tls.Conn
	raw net.Conn
}

func (e encrypted) Close() error { return e.raw.Close() }
