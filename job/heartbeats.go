package job

import (
	"context"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health/pulse"
)

// newsDelay is how much later than the hub's verdict the reason for it may come.
const newsDelay = 500 * time.Millisecond

// heartbeats are the lifelines between machines. A note means goodbye.
type heartbeats struct{ *pulse.Pulse }

func (g *Group) shareHeartbeats(ctx context.Context) error {
	var p *pulse.Pulse
	p, err := pulse.Listen(pulse.Config{
		Rank: g.rank, Size: g.size, Host: g.where.host, Secret: string(g.key()), Silence: g.silence,
		OnChange: func(rank int) {
			if fate, _ := p.Look(rank); fate == pulse.Died || fate == pulse.Silent {
				g.hangUpOn(rank)
			}
		},
	})
	var mine Parcel
	if err == nil {
		mine.Data, g.lifelines = p.Address(), heartbeats{p}
	}
	parcels, err := g.shareLifeline(ctx, mine, err)
	if err != nil {
		return err
	}
	return p.Start(ctx, func(rank int) []byte { return parcels[rank].Data })
}

// hangUpOn ends the connection to a lost rank, which nothing else would if it is only silent.
func (g *Group) hangUpOn(rank int) {
	if g.hub != nil {
		_ = g.hub.members[rank].Close() // they do not change after the meeting
	} else if rank == 0 {
		_ = g.conn.Close()
	}
}

func (h heartbeats) sayGoodbye() { h.Post([]byte{0}) }

func (h heartbeats) close() { h.Close() }

// catchUp also passes the news on, since the caller may exit on it.
func (h heartbeats) catchUp(rank int) {
	ctx, cancel := context.WithTimeout(context.Background(), newsDelay)
	defer cancel()
	_ = wait.Poll(ctx, func() (bool, error) { return h.fate(rank) != fate{} && h.Sent(), nil }) // with no news, it died
}

func (h heartbeats) fate(rank int) fate {
	f, note := h.Look(rank)
	return fate{gone: f != pulse.There, goodbye: f == pulse.Left || note != nil, silent: f == pulse.Silent}
}
