package wire

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// MaxRecord is the longest record but a welcome that carries metadata.
const MaxRecord = 4 << 10

// Token is what a connection must prove that it knows. It never travels in a handshake.
type Token [sha256.Size]byte

// TokenOf returns the token that stands for a secret.
func TokenOf(secret string) Token { return sha256.Sum256([]byte("halyard p2p " + secret)) }

// TokensOf returns the token of a secret less the white space around it, and then that of
// the secret as it is, if that differs. Either end may have read it from a file.
func TokensOf(secret string) []Token {
	cleaned := input.Clean(secret)
	if cleaned == secret || cleaned == "" {
		return []Token{TokenOf(secret)}
	}
	return []Token{TokenOf(cleaned), TokenOf(secret)}
}

// Identity is one incarnation of an engine, and its token.
type Identity struct {
	Engine uint64
	Token  Token
}

// Random returns 64 bits that cannot be guessed and are not all zero.
func Random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return max(le.Uint64(b[:]), 1)
}

func (id Identity) protocol() netconn.Protocol {
	return netconn.Protocol{Name: "engine", Magic: [4]byte{'H', 'Y', 'P', 'P'}, Version: Version, Instance: id.Engine}
}

// Challenge is the listener's half of the handshake. An alias serves as well as the token.
func (id Identity) Challenge(conn io.ReadWriter, aliases ...Token) error {
	secrets := [][]byte{id.Token[:]}
	for _, alias := range aliases {
		secrets = append(secrets, alias[:])
	}
	return id.protocol().Challenge(conn, secrets...)
}

// Prove is the dialler's half, with the listener's identity. Engine 0 stands for any.
func (id Identity) Prove(conn io.ReadWriter) error {
	err := id.protocol().Prove(conn, id.Token[:])
	if errors.Is(err, netconn.ErrOtherInstance) {
		return errs.New(errs.ErrPeerLost, "another engine listens there now; if the peer has restarted, add it from its new metadata")
	}
	return err
}

// Hello is the first record on a link, from the dialler.
type Hello struct {
	// Describe asks for the listener's metadata instead of a link.
	Describe bool `json:"describe,omitempty"`
	// Fabric asks to move the connection from TCP to libfabric, where another hello follows.
	Fabric bool   `json:"fabric,omitempty"`
	Engine uint64 `json:"engine"`
	Name   string `json:"name"`
	// Epoch grows each time that the sender resets its state for the receiver.
	Epoch uint64 `json:"epoch"`
	// Window is the credit for messages that the sender offers. Both ends use the lesser offer.
	Window int64 `json:"window,omitempty"`
	// Offers says that the sender takes messages with the flag [Offered].
	Offers bool `json:"offers,omitempty"`
	// Quiet says the same of the flag [Quiet].
	Quiet bool `json:"quiet,omitempty"`
	// Stripes says that it takes a [Stripe], and then a hello with Extra, which adds a link for long transfers to the one that it has.
	Stripes bool `json:"stripes,omitempty"`
	Extra   bool `json:"extra,omitempty"`
}

// LeastWindow is the credit of an end that offers none.
const LeastWindow = 4 << 20

// Welcome answers a Hello.
type Welcome struct {
	Refusal  *remoteerr.Error `json:"refusal,omitempty"`
	Epoch    uint64           `json:"epoch,omitempty"`
	Window   int64            `json:"window,omitempty"`
	Offers   bool             `json:"offers,omitempty"`
	Quiet    bool             `json:"quiet,omitempty"`
	Stripes  bool             `json:"stripes,omitempty"`
	Metadata []byte           `json:"metadata,omitempty"`
}

// JSON encodes a record of texts, numbers and bytes, which cannot fail.
func JSON[T any](record T) []byte {
	body, _ := json.Marshal(record)
	return body
}

// ParseJSON decodes a record that a frame has carried.
func ParseJSON[T any](body []byte) (record T, err error) {
	if err := json.Unmarshal(body, &record); err != nil {
		return record, Malformed("a record is malformed: %w", err)
	}
	return record, nil
}

// SetFailure makes the frame carry err, if there is one.
func (f *Frame) SetFailure(err error) {
	if err != nil {
		f.Flags, f.Note = f.Flags|Failed, JSON(remoteerr.Pack(err))
	}
}

// Failure returns the error that the frame carries, or nil.
func (f *Frame) Failure() error {
	if f.Flags&Failed == 0 {
		return nil
	}
	packed, err := ParseJSON[remoteerr.Error](f.Note)
	if err != nil {
		return err
	}
	return packed.Unpack()
}
