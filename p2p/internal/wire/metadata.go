package wire

import (
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/halyard/halyard/errs"
)

// The limits of metadata.
const (
	MaxMetadata = 16 << 20
	MaxText     = 255 // a name or an address
)

const (
	metadataMagic = "HYMD"
	checksumSize  = 4
	// completeEntry stands among the endpoints, where a reader passes over what it does not know.
	completeEntry = "complete"
	// KeySize is the length of an encoded [Key].
	KeySize = 26
)

// Key names memory that an engine lets peers reach.
type Key struct {
	Engine   uint64
	ID       uint64 // the generation, above 32 random bits
	Size     int
	Writable bool
}

// Generation grows with each key that an engine issues, and wraps around.
func (k Key) Generation() uint32 { return uint32(k.ID >> 32) }

// Append encodes the key.
func (k Key) Append(b []byte) []byte {
	var rights byte
	if k.Writable {
		rights = 1
	}
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(append(b, Version, rights), k.Engine), k.ID), uint64(k.Size))
}

// ParseKey decodes a key.
func ParseKey(b []byte) (Key, error) {
	switch {
	case len(b) != KeySize:
		return Key{}, Malformed("a key has %d bytes, not %d", KeySize, len(b))
	case b[0] != Version:
		return Key{}, otherVersion("key", b[0])
	case b[1] > 1 || le.Uint64(b[18:]) > MaxSize:
		return Key{}, Malformed("the key is damaged")
	default:
		return Key{Engine: le.Uint64(b[2:]), ID: le.Uint64(b[10:]), Size: int(le.Uint64(b[18:])), Writable: b[1] == 1}, nil
	}
}

func otherVersion(of string, version byte) error {
	return errs.New(errs.ErrNotSupported, "the %s has version %d, and this engine speaks version %d", of, version, Version)
}

// Metadata is what it takes to reach an engine and some of its memory.
type Metadata struct {
	Identity
	Name      string
	Network   uint64 // tells network namespaces apart; 0 if unknown
	Endpoints []Endpoint
	Regions   []Region
	// CompleteTo, unless it is 0, says that Regions has every open named region up to that generation.
	CompleteTo uint32
}

// Covers reports whether the metadata would list the key if its named region were open.
func (m *Metadata) Covers(k Key) bool {
	return m.CompleteTo != 0 && int32(k.Generation()-m.CompleteTo) <= 0
}

// Endpoint is where an engine listens on one transport.
type Endpoint struct{ Transport, Address string }

// Region is a key with a name.
type Region struct {
	Name string
	Key  Key
}

// Encode needs texts within MaxText.
func (m *Metadata) Encode() []byte {
	b := le.AppendUint64(append([]byte(metadataMagic), Version), m.Engine)
	b = appendText(le.AppendUint64(append(b, m.Token[:]...), m.Network), m.Name)
	entries := m.Endpoints
	if m.CompleteTo != 0 {
		entries = append(slices.Clip(entries), Endpoint{completeEntry, strconv.FormatUint(uint64(m.CompleteTo), 10)})
	}
	b = append(b, byte(len(entries)))
	for _, e := range entries {
		b = appendText(appendText(b, e.Transport), e.Address)
	}
	b = le.AppendUint32(b, uint32(len(m.Regions)))
	for _, r := range m.Regions {
		b = r.Key.Append(appendText(b, r.Name))
	}
	return le.AppendUint32(b, crc32.ChecksumIEEE(b))
}

func appendText(b []byte, text string) []byte { return append(append(b, byte(len(text))), text...) }

// ParseMetadata decodes metadata.
func ParseMetadata(blob []byte) (*Metadata, error) {
	end := len(blob) - checksumSize
	switch {
	case len(blob) > MaxMetadata:
		return nil, Malformed("metadata of %d bytes is over the limit of %d", len(blob), MaxMetadata)
	case end <= len(metadataMagic) || string(blob[:len(metadataMagic)]) != metadataMagic:
		return nil, Malformed("these %d bytes are not an engine's metadata", len(blob))
	case blob[len(metadataMagic)] != Version:
		return nil, otherVersion("metadata", blob[len(metadataMagic)])
	case le.Uint32(blob[end:]) != crc32.ChecksumIEEE(blob[:end]):
		return nil, Malformed("the metadata is cut short or damaged")
	}
	in := scanner{rest: blob[len(metadataMagic)+1 : end]}
	m := &Metadata{Identity: Identity{Engine: le.Uint64(in.next(8)), Token: Token(in.next(len(Token{})))}, Network: le.Uint64(in.next(8)), Name: in.text()}
	for range in.next(1)[0] {
		m.addEntry(Endpoint{in.text(), in.text()})
	}
	for left := le.Uint32(in.next(4)); left > 0 && !in.short; left-- {
		name := in.text()
		key, err := ParseKey(in.next(KeySize))
		if err != nil || key.Engine != m.Engine {
			return nil, Malformed("the metadata has no sound key for region %q", name)
		}
		m.Regions = append(m.Regions, Region{name, key})
	}
	if in.short || len(in.rest) > 0 || m.Engine == 0 {
		return nil, Malformed("the metadata's content does not match its length")
	}
	return m, nil
}

func (m *Metadata) addEntry(e Endpoint) {
	generation, err := strconv.ParseUint(e.Address, 10, 32)
	if e.Transport == completeEntry && err == nil {
		m.CompleteTo = uint32(generation)
	} else {
		m.Endpoints = append(m.Endpoints, e)
	}
}

// scanner gives zeros past the end of its input, and remembers that it did.
type scanner struct {
	rest  []byte
	short bool
}

func (s *scanner) next(n int) (b []byte) {
	if n > len(s.rest) {
		s.short = true
		return make([]byte, n)
	}
	b, s.rest = s.rest[:n], s.rest[n:]
	return b
}

func (s *scanner) text() string { return string(s.next(int(s.next(1)[0]))) }
