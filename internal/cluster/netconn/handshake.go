// Package netconn is the socket code that job, health and p2p share: the accept loop
// ([Serve]), length-prefixed JSON records ([WriteRecord]), and the handshake ([Protocol]).
//
// In the handshake both ends prove that they know a secret, which is never sent.
// Challenge and Prove leave what follows in the clear; Accept and Connect encrypt it.
package netconn

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/halyard/halyard/errs"
)

// A preamble is the protocol's magic, its version, an instance and a nonce.
const (
	magicSize    = 4
	instanceAt   = magicSize + 1
	nonceAt      = instanceAt + 8
	preambleSize = nonceAt + 16
)

// ErrWrongSecret is returned at both ends.
var ErrWrongSecret = errs.New(errs.ErrInvalidArgument, "the secret is wrong")

// ErrOtherInstance is returned to a dialler, which has then sent nothing.
var ErrOtherInstance = errors.New("another instance listens there")

// ErrOtherProtocol is wrapped by the error for an end that speaks no version of the protocol.
var ErrOtherProtocol = errors.New("the other end is not a Halyard")

// Protocol is what a connection is for.
type Protocol struct {
	Name    string // as in "the other end is not a Halyard job"
	Magic   [magicSize]byte
	Version byte
	// Instance tells a listener from an earlier one at its address. A dialler with 0 takes any.
	Instance uint64
}

// Challenge is the listener's half. It reads nothing but the proof, and proves itself
// only to a dialler that has proved one of the secrets.
func (p Protocol) Challenge(conn io.ReadWriter, secrets ...[]byte) error {
	ours := p.preamble()
	if _, err := conn.Write(ours); err != nil {
		return err
	}
	theirs, err := p.readPreamble(conn)
	if err != nil {
		return err
	}
	got := make([]byte, sha256.Size)
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	for _, secret := range secrets {
		if hmac.Equal(got, proof(secret, "dialler", ours, theirs)) {
			_, err = conn.Write(proof(secret, "listener", ours, theirs))
			return err
		}
	}
	_, _ = conn.Write(make([]byte, sha256.Size)) // tells a wrong secret from a broken link
	return ErrWrongSecret
}

// Prove is the dialler's half.
func (p Protocol) Prove(conn io.ReadWriter, secret []byte) error {
	theirs, err := p.readPreamble(conn)
	if err != nil {
		return err
	}
	if p.Instance != 0 && binary.LittleEndian.Uint64(theirs[instanceAt:]) != p.Instance {
		return ErrOtherInstance
	}
	ours := p.preamble()
	if _, err := conn.Write(slices.Concat(ours, proof(secret, "dialler", theirs, ours))); err != nil {
		return err
	}
	got := make([]byte, sha256.Size)
	_, err = io.ReadFull(conn, got)
	if err == nil && !hmac.Equal(got, proof(secret, "listener", theirs, ours)) {
		return ErrWrongSecret
	}
	return err
}

func (p Protocol) preamble() []byte {
	preamble := make([]byte, preambleSize)
	preamble[copy(preamble, p.Magic[:])] = p.Version
	binary.LittleEndian.PutUint64(preamble[instanceAt:], p.Instance)
	_, _ = rand.Read(preamble[nonceAt:]) // never fails
	return preamble
}

func (p Protocol) readPreamble(r io.Reader) ([]byte, error) {
	preamble := make([]byte, preambleSize)
	if _, err := io.ReadFull(r, preamble); err != nil {
		return nil, err
	}
	switch version := preamble[magicSize]; {
	case [magicSize]byte(preamble) != p.Magic:
		return nil, errs.New(errs.ErrInvalidArgument, "%w %s", ErrOtherProtocol, p.Name)
	case version != p.Version:
		return nil, errs.New(errs.ErrNotSupported, "the other end speaks version %d of the %s protocol, not %d", version, p.Name, p.Version)
	default:
		return preamble, nil
	}
}

func proof(secret []byte, role string, listeners, diallers []byte) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write(slices.Concat([]byte(role), listeners, diallers))
	return mac.Sum(nil)
}
