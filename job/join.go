package job

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/launchenv"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// Join waits until every rank of the job has come, and returns this rank's group.
// Ranks may start in any order. One that is missing, claimed twice or dead is named
// in every other rank's error. With [Options.Join] it waits until a running job grows.
func Join(ctx context.Context, options Options) (*Group, error) { return JoinWith(ctx, options, nil) }

// JoinWith is [Join] followed by a set-up. It is for a newcomer to a job that passes a set-up to [Group.Grow].
func JoinWith(ctx context.Context, options Options, setUp SetUp) (*Group, error) {
	cfg, err := options.resolve(ctx)
	if err != nil {
		return nil, errs.Wrap("Join", "", err)
	}
	if cfg.newcomer {
		g, err := joinRunning(ctx, cfg, setUp)
		return g, errs.Wrap("Join", "", err)
	}
	defer launchenv.MarkForming(cfg.contact.Name, cfg.rank)()
	if cfg.address != "" && cfg.secret != "" {
		stretched, err := netconn.Stretch(cfg.secret, cfg.identity)
		if err != nil {
			return nil, errs.Wrap("Join", "", err)
		}
		cfg.secret = string(stretched)
	}
	g, err := join(ctx, cfg)
	if err != nil || setUp == nil {
		return g, errs.Wrap("Join", "", err)
	}
	if _, err := setUp(ctx, g); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// Local makes a job of size ranks within this process, one group for each. Give
// each to its own goroutine. They take the same path as processes do.
func Local(ctx context.Context, size int) ([]*Group, error) {
	if size < 1 || size > MaxSize {
		return nil, errs.Wrap("Local", "", errs.New(errs.ErrInvalidArgument, "a job has 1 to %d ranks, not %d", MaxSize, size))
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	groups, identity := make([]*Group, size), rand.Text()
	var first error
	var once sync.Once
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			var err error
			groups[rank], err = join(ctx, config{rank: rank, size: size, identity: identity, origin: "the program", whole: true, timeout: defaultTimeout, silence: defaultSilence})
			if err != nil {
				once.Do(func() { first = err; fail(err) })
			}
		})
	}
	ranks.Wait()
	if first == nil {
		return groups, nil
	}
	for _, g := range groups {
		if g != nil {
			first = errors.Join(first, g.Close())
		}
	}
	return nil, errs.Wrap("Local", "", first)
}

func join(ctx context.Context, cfg config) (*Group, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, cfg.timeout, fmt.Errorf("timed out after %v", cfg.timeout))
	defer cancel()
	g := newGroup(cfg)
	err := g.whileAccepting(ctx, g.bootstrap)
	if err == nil {
		g, err = g.complete(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// complete follows the bootstrap of a job. It returns the group to use, or with an error the group to close.
func (g *Group) complete(ctx context.Context) (*Group, error) {
	err := g.shareSettings(ctx)
	if err == nil && (g.address != "" || g.apart) {
		err = g.locate(ctx)
	}
	if err == nil {
		err = g.startHealth(ctx)
	}
	if err != nil || g.address == "" || g.Machines() > 1 {
		return g, err
	}
	// The ranks connected over TCP, but are on one machine, where they can pass descriptors.
	local, err := g.split(ctx, 0, 0)
	if err != nil {
		return g, err
	}
	local.becomeJob(g)
	local.previous = g.previous
	local.view().MakeJob()
	return local, g.Close()
}
