package p2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/p2p/internal/shm"
	"github.com/halyard/halyard/p2p/internal/tcp"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Metadata returns what others pass to [Engine.AddPeer]: how to reach this engine, and
// the key of each open region that has a name. It admits whoever has it, so keep it as
// you would a password.
func (e *Engine) Metadata() []byte {
	e.mu.Lock()
	regions, completeTo := slices.Collect(maps.Values(e.named)), e.newestClosed
	e.mu.Unlock()
	slices.SortFunc(regions, func(a, b *Region) int { return strings.Compare(a.name, b.name) })
	return e.describe(regions, completeTo)
}

// MetadataFor is [Engine.Metadata] with the keys of just those regions, or of none.
func (e *Engine) MetadataFor(regions ...*Region) ([]byte, error) {
	for i, r := range regions {
		err := e.checkRegion(r)
		if err == nil && r.name == "" {
			err = invalid("it has no name")
		}
		if err != nil {
			return nil, wrap("MetadataFor", fmt.Errorf("region %d: %w", i, err))
		}
	}
	return e.describe(regions, 0), nil
}

func (e *Engine) describe(regions []*Region, completeTo uint32) []byte {
	m := wire.Metadata{Identity: e.identity, Name: e.options.Name, Network: e.network, CompleteTo: completeTo}
	for _, name := range preference {
		if e.offers(name) {
			m.Endpoints = append(m.Endpoints, wire.Endpoint{Transport: string(name), Address: e.transports[name].Address()})
		}
	}
	for _, r := range regions {
		m.Regions = append(m.Regions, wire.Region{Name: r.name, Key: r.accessKey.key})
	}
	return m.Encode()
}

// AddPeer returns the peer that the metadata describes, without connecting to it. More
// metadata of the same engine gives the same Peer, unless that is lost, and adds to its
// keys; that of [Engine.Metadata] also takes away those of closed regions. An engine may
// add itself.
func (e *Engine) AddPeer(metadata []byte) (*Peer, error) {
	m, err := wire.ParseMetadata(metadata)
	if err == nil {
		err = e.checkNamespace(m)
	}
	if err != nil {
		return nil, wrap("AddPeer", err)
	}
	p, err := e.addPeer(m)
	return p, wrap("AddPeer", err)
}

// checkNamespace refuses a peer whose loopback address would lead to someone else.
func (e *Engine) checkNamespace(m *wire.Metadata) error {
	if m.Network == e.network || m.Network == 0 || e.network == 0 {
		return nil
	}
	address := cmp.Or(addressOn(m, TCP), addressOn(m, OFI))
	if !tcp.IsLoopback(address) {
		return nil
	}
	if rings, ok := e.transports[SHM].(*shm.Transport); ok && rings.InFolder(addressOn(m, SHM)) {
		m.Endpoints = slices.DeleteFunc(m.Endpoints, func(at wire.Endpoint) bool { return at.Transport != string(SHM) })
		return nil
	}
	return invalid("the peer listens only on %s, in another network namespace; start it with HALYARD_LISTEN set to an address that "+
		"can be reached from here, or give both engines one HALYARD_SOCKET_DIR", address)
}

func addressOn(m *wire.Metadata, name Transport) string {
	for _, at := range m.Endpoints {
		if at.Transport == string(name) {
			return at.Address
		}
	}
	return ""
}

func (e *Engine) addPeer(m *wire.Metadata) (*Peer, error) {
	if !slices.ContainsFunc(preference, func(name Transport) bool { return e.offers(name) && addressOn(m, name) != "" }) {
		return nil, errs.New(errs.ErrNotSupported, "this engine's transport is %s, and the peer offers only %v", e.options.citeTransport(), m.Endpoints)
	}
	e.awaitProposal(m.Engine)
	p, err := e.findPeer(m.Engine, m.Name, (*Peer).claim)
	if err == nil {
		p.learn(m)
	}
	return p, err
}

// Dial connects to the engine at an address, and learns the keys of its named regions.
// The address is one for TCP, but the connection takes the best transport. A Dial that
// fails leaves no peer behind, other than one that was added or has connected otherwise.
func (e *Engine) Dial(ctx context.Context, address, secret string) (*Peer, error) {
	address = input.Clean(address)
	m, err := e.fetchMetadata(ctx, address, secret)
	if err != nil {
		quoted := input.Quote(address)
		if !strings.Contains(err.Error(), address) && !strings.Contains(err.Error(), quoted) {
			err = fmt.Errorf("%s: %w", quoted, err)
		}
		return nil, wrap("Dial", classifyShortage(err))
	}
	for i := range m.Endpoints {
		if m.Endpoints[i].Transport != string(SHM) {
			m.Endpoints[i].Address = address // this one is known to work
		}
	}
	p, err := e.addPeer(m)
	if err != nil {
		return nil, wrap("Dial", err)
	}
	if _, err := p.connection(ctx); err != nil && !p.unclaim() {
		return nil, p.wrap("Dial", err)
	}
	return p, nil
}

func (e *Engine) fetchMetadata(ctx context.Context, address, secret string) (*wire.Metadata, error) {
	if err := e.work.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(e.ended, func() { cancel(errEngineClosed) })()
	for _, token := range wire.TokensOf(secret) {
		conn, welcome, err := e.handshake(ctx, TCP, address, wire.Identity{Token: token}, wire.Hello{Describe: true})
		if errors.Is(err, netconn.ErrWrongSecret) {
			continue
		}
		if err != nil {
			return nil, err
		}
		conn.Close()
		return wire.ParseMetadata(welcome.Metadata)
	}
	return nil, netconn.ErrWrongSecret
}
