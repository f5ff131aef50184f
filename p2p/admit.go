package p2p

import (
	"context"
	"encoding/binary"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Some backends let only the processes that the owner has named map its memory. An engine has no
// device of its own, so it tells its driver's number for it when it first maps a region.

// admission is the answer to an Admit.
type admission chan error

func (a admission) answered(err error) { a <- err }

// seekAdmission has the owner admit this process, if a mapping for local needs that. It fails only
// if ctx ends: after a refusal the mapping fails, and the route says why.
func (b *keyImport) seekAdmission(ctx context.Context, local device.Span) error {
	guarded, isGuarded := b.importedKey.(transport.GuardedKey)
	if !isGuarded {
		return nil
	}
	memory, process := guarded.NeedsAdmission(local)
	if process == 0 {
		return nil
	}
	answer := make(admission, 1)
	b.link.request(wire.Frame{Kind: wire.Admit, Word: memory, Note: binary.LittleEndian.AppendUint32(nil, uint32(process))}, answer)
	select {
	case <-answer:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// admit answers an Admit. The lock keeps the export from ending meanwhile.
func (l *link) admit(memory uint64, note []byte, reply *frame) error {
	if len(note) != wire.ProcessSize {
		return wire.Malformed("a process's number has %d bytes, not %d", wire.ProcessSize, len(note))
	}
	process := int(binary.LittleEndian.Uint32(note))
	l.replyAfter(reply, func() error {
		l.exportsMu.Lock()
		defer l.exportsMu.Unlock()
		exported := l.exports[exportID{wire.Unmap, memory}]
		if exported == nil || exported.recalled.Load() {
			return transport.ErrStale
		}
		guarded, isGuarded := exported.ExportedKey.(transport.GuardedMemory)
		if !isGuarded {
			return invalid("the memory needs no admission")
		}
		return guarded.Admit(process)
	})
	return nil
}
