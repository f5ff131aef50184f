package bench

import (
	"context"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/verify/workload"
)

// pair measures a [Transfer].
type pair struct {
	*runner
	endpoint *endpoint
	loads    uint64
}

func (r *runner) transferRows(ctx context.Context, report *Report) (rows, error) {
	open := r.openEngines
	if r.config.Transfer.inSegment {
		open = r.openSegment
	}
	endpoint, err := open(ctx, report)
	if err != nil {
		return nil, err
	}
	p := &pair{runner: r, endpoint: endpoint}
	report.Pieces = r.config.pieces()
	return func(yield func(Row, error) bool) {
		for size := range r.config.series() {
			if !yield(withTimeout(ctx, r.config.Timeout, p.measureRow, workload.NewScatter(r.config.pieces(), size))) {
				return
			}
		}
	}, nil
}

func (p *pair) measureRow(ctx context.Context, layout *workload.Scatter) (Row, error) {
	row := Row{Bytes: layout.Pieces() * layout.Size, Count: layout.Size, Type: typeName(ccl.Uint8), Op: "none", Root: noRoot}
	mine, err := p.measure(ctx, layout)
	if err != nil {
		return row, err
	}
	samples, err := gather(ctx, p.Job, mine)
	if err != nil {
		return row, err
	}
	whole := sample{samples[0].Elapsed / time.Duration(len(p.config.Transfer.flows)), samples[0].Wrong + samples[1].Wrong}
	row.Result = p.config.combine([]sample{whole}, row.Bytes, 1)
	return row, nil
}

func (p *pair) measure(ctx context.Context, layout *workload.Scatter) (s sample, err error) {
	repeat, err := p.config.Transfer.prepare(p.endpoint, p.config.Transfer.op, layout)
	if err != nil {
		return s, err
	}
	// Loading also faults the pages in, so it is done even if nothing is checked.
	if err := p.load(ctx, layout); err != nil {
		return s, err
	}
	if err := repeat(ctx, p.config.Warmups); err != nil {
		return s, err
	}
	start := time.Now()
	if err := repeat(ctx, p.config.Iterations); err != nil {
		return s, err
	}
	s.Elapsed = time.Since(start)
	if err := p.Job.Barrier(ctx); err != nil {
		return s, err
	}
	s.Wrong, err = p.worstCheck(func() (int, error) { return p.check(ctx, layout, repeat) })
	return s, err
}

// seed differs from flow to flow and from load to load.
func (p *pair) seed(f flow) uint64 { return TransferRanks*p.loads + uint64(f.from) }

func (p *pair) load(ctx context.Context, layout *workload.Scatter) (err error) {
	p.loads++
	for _, f := range p.config.Transfer.flows {
		if f.from == p.Job.Rank() {
			err = p.verifier.LoadSource(layout, p.input, p.seed(f))
		} else {
			err = p.verifier.LoadDestination(layout, p.output, p.seed(f))
		}
		if err != nil {
			break
		}
	}
	return p.Job.Vote(ctx, err)
}

func (p *pair) check(ctx context.Context, layout *workload.Scatter, repeat repeater) (wrong int, err error) {
	if err := p.load(ctx, layout); err != nil {
		return 0, err
	}
	if err := repeat(ctx, 1); err != nil {
		return 0, err
	}
	if err := p.Job.Barrier(ctx); err != nil {
		return 0, err
	}
	for _, f := range p.config.Transfer.flows {
		if f.to == p.Job.Rank() {
			return p.verifier.CountUndelivered(layout, p.output, p.seed(f))
		}
	}
	return 0, nil
}
