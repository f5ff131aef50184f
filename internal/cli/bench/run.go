package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

// ErrWrongData means that a result was not the expected one.
var ErrWrongData = errors.New("wrong data")

// Run measures as one rank of the job; every rank must call it. Rank 0 prints the
// results. If any rank got wrong data, all return [ErrWrongData] at the end. A transfer
// needs [TransferRanks] ranks, and no communicator.
func Run(ctx context.Context, rank *halyard.Rank, config Config, printer Printer) error {
	r := &runner{Rank: rank, config: config, verifier: workload.NewVerifier(rank.Device)}
	if rank.Job.Rank() != 0 {
		printer = Table(io.Discard)
	}
	return errors.Join(r.run(ctx, printer), r.close())
}

type runner struct {
	*halyard.Rank
	config        Config
	verifier      *workload.Verifier
	stream        *device.Stream // nil where calls block
	input, output device.Span
	both          device.Span // if they are its two halves
	owned         []io.Closer
}

// rows measures each row as it is asked for.
type rows = iter.Seq2[Row, error]

func (r *runner) run(ctx context.Context, printer Printer) error {
	choose, prepare := r.chooseTypes, r.collectiveRows
	if r.config.Transfer != nil {
		choose, prepare = r.chooseTransferMemory, r.transferRows
	}
	if err := choose(ctx); err != nil {
		return err
	}
	info := r.Device.Info()
	hostname, _ := os.Hostname() // it only labels the rank
	members, err := gather(ctx, r.Job, Member{r.Device.Backend(), r.Device.Index(), info.Name, info.UUID, info.BusID, hostname, os.Getpid()})
	if err != nil {
		return err
	}
	if err := r.allocate(ctx, members); err != nil {
		return err
	}
	report := newReport(r.config, members)
	rows, err := prepare(ctx, report)
	if err != nil {
		return err
	}
	return r.publish(ctx, report, rows, printer)
}

func (r *runner) publish(ctx context.Context, report *Report, rows rows, printer Printer) error {
	if err := printer.begin(report); err != nil {
		return err
	}
	for row, err := range rows {
		if err != nil {
			return err
		}
		report.Rows = append(report.Rows, row)
		if err := printer.row(row); err != nil {
			return err
		}
	}
	// A launcher may kill rank 0 once another rank fails, so none returns before all is printed.
	if err := r.Job.Vote(ctx, printer.end(report)); err != nil {
		return err
	}
	if wrong := report.wrong(); wrong > 0 {
		return fmt.Errorf("%w: %d elements differ from the expected result", ErrWrongData, wrong)
	}
	return nil
}

func (r *runner) chooseTypes(context.Context) error {
	r.config.Types = r.config.Collective.TypesOn(r.Comm, r.config.Types)
	if len(r.config.Types) == 0 {
		return errs.New(errs.ErrNotSupported, "library %s does not reduce FP8: %s", r.Comm.Library(), r.Comm.Supports(ccl.CapFP8).Reason)
	}
	return nil
}

func (r *runner) collectiveRows(ctx context.Context, report *Report) (rows, error) {
	transport, err := r.collectiveTransport(ctx)
	if err != nil {
		return nil, err
	}
	report.Library, report.Transport = r.Comm.Library(), transport
	return func(yield func(Row, error) bool) {
		for t := range r.config.trials(r.Job.Size()) {
			if !yield(withTimeout(ctx, r.config.Timeout, r.measureRow, t)) {
				return
			}
		}
	}, r.Job.Vote(ctx, r.openStream())
}

// collectiveTransport finds out by a call what joins the ranks. A vendor's library does
// not tell which of its own ways it takes, so its name stands for them.
func (r *runner) collectiveTransport(ctx context.Context) (string, error) {
	if err := r.Comm.Barrier(ctx, nil); err != nil {
		return "", err
	}
	byRank, err := gather(ctx, r.Job, r.Comm.Transports())
	var taken []string
	for _, transport := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(byRank...)))) {
		taken = append(taken, string(transport))
	}
	if r.Comm.Library() == host.Driver().Name() {
		taken = []string{string(p2p.SHM)}
	}
	return cmp.Or(strings.Join(taken, ","), r.Comm.Library()), err
}

// openStream leaves a CPU to blocking calls, which is how programs use it.
func (r *runner) openStream() (err error) {
	if r.Device.Info().HostAccessible {
		return nil
	}
	r.stream, err = r.Device.NewStream()
	if err == nil {
		r.owned = append(r.owned, r.stream)
	}
	return err
}

// withTimeout measures one row within the limit, if there is one.
func withTimeout[T any](ctx context.Context, limit time.Duration, measure func(context.Context, T) (Row, error), what T) (Row, error) {
	if limit == 0 {
		return measure(ctx, what)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	row, err := measure(ctx, what)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("size %d took longer than --timeout %v: %w", row.Bytes, limit, err)
	}
	return row, err
}

func (r *runner) measureRow(ctx context.Context, t workload.Trial) (row Row, err error) {
	row = Row{Bytes: t.Bytes(r.Job.Size()), Count: t.Count, Type: typeName(t.Type), Op: "none", Root: t.Root}
	if t.Collective.Reduces() {
		row.Op = t.Op.String()
	}
	for _, result := range []*Result{&row.Result, &row.InPlace} {
		t.InPlace = result == &row.InPlace
		mine, err := r.measure(ctx, workload.NewCall(t, r.Comm, r.stream, r.input, r.output))
		if err != nil {
			return row, err
		}
		samples, err := gather(ctx, r.Job, mine)
		if err != nil {
			return row, err
		}
		*result = r.config.combine(samples, row.Bytes, t.Collective.BusFactor(len(samples)))
	}
	return row, nil
}

// sample is what one rank found.
type sample struct {
	Elapsed time.Duration // of the whole timed loop
	Wrong   int           // in the worst check
}

func (r *runner) measure(ctx context.Context, c *workload.Call) (s sample, err error) {
	s.Elapsed, err = r.time(ctx, c)
	if err == nil {
		s.Wrong, err = r.worstCheck(func() (int, error) { return r.check(ctx, c) })
	}
	return s, err
}

func (r *runner) worstCheck(check func() (wrong int, err error)) (worst int, err error) {
	for range r.config.Checks {
		wrong, err := check()
		if err != nil {
			return 0, err
		}
		worst = max(worst, wrong)
	}
	return worst, nil
}

func (r *runner) time(ctx context.Context, c *workload.Call) (time.Duration, error) {
	// Loading also faults the pages in, so it is done even if nothing is checked.
	if err := r.verifier.Load(c); err != nil {
		return 0, err
	}
	c.Rewrite = r.config.Rewrite
	defer func() { c.Rewrite = false }()
	// Results that are fed back would drift to infinity or into slow denormals. Zeros stay zeros.
	if c.InPlace && c.Collective.Reduces() {
		if err := r.Device.Fill(c.Send, 0); err != nil {
			return 0, err
		}
	}
	if err := c.Repeat(ctx, r.config.Warmups); err != nil {
		return 0, err
	}
	if err := r.Comm.Barrier(ctx, nil); err != nil {
		return 0, err
	}
	if r.config.Blocking != NoWait {
		return r.timeEach(ctx, c)
	}
	start := time.Now()
	err := c.Repeat(ctx, r.config.Iterations)
	return time.Since(start), err
}

func (r *runner) timeEach(ctx context.Context, c *workload.Call) (elapsed time.Duration, err error) {
	for range r.config.Iterations {
		start := time.Now()
		err = c.Repeat(ctx, 1)
		if err == nil && r.config.Blocking == WaitAndBarrier {
			err = r.Comm.Barrier(ctx, nil)
		}
		elapsed += time.Since(start)
		if err == nil && r.config.Blocking == UntimedBarrier {
			err = r.Comm.Barrier(ctx, nil)
		}
		if err != nil {
			break
		}
	}
	return elapsed, err
}

func (r *runner) check(ctx context.Context, c *workload.Call) (wrong int, err error) {
	if err := r.verifier.Load(c); err != nil {
		return 0, err
	}
	if err := c.Repeat(ctx, 1); err != nil {
		return 0, err
	}
	return r.verifier.CountWrong(c)
}

// gather returns every rank's value. It goes through the job, so that a faulty
// collective library cannot hide its own errors.
func gather[T Member | sample | device.Support | []p2p.Transport](ctx context.Context, group *job.Group, mine T) ([]T, error) {
	data, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	encoded, err := group.AllGather(ctx, data)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(encoded))
	for rank := range values {
		if err := json.Unmarshal(encoded[rank], &values[rank]); err != nil {
			return nil, fmt.Errorf("rank %d does not run this benchmark: %w", rank, err)
		}
	}
	return values, nil
}
