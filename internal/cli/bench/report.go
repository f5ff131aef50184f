package bench

import (
	"slices"
	"strings"
	"time"

	"github.com/halyard/halyard/device"
)

// Report is the outcome of a run, and the schema of its JSON.
type Report struct {
	Schema     int      `json:"schema"`
	Collective string   `json:"op"`
	Backend    string   `json:"backend"` // several are joined by commas
	Transport  string   `json:"transport"`
	Path       string   `json:"path,omitempty"`   // of a one-sided transfer
	Pieces     int      `json:"pieces,omitempty"` // of any transfer
	Ranks      int      `json:"ranks"`
	Library    string   `json:"library"`
	Buffers    string   `json:"buffers"`
	Warmups    int      `json:"warmup_iters"`
	Iterations int      `json:"iters"`
	Members    []Member `json:"devices"`
	Rows       []Row    `json:"rows"`
}

// Member is the device and the process of one rank.
type Member struct {
	Backend string       `json:"backend"`
	Index   int          `json:"index"`
	Name    string       `json:"name"`
	UUID    string       `json:"uuid"`
	BusID   device.BusID `json:"bus_id"`
	Host    string       `json:"host"`
	PID     int          `json:"pid"`
}

// Row is one size, type, operator and root. Its own result is that out of place.
type Row struct {
	Bytes int    `json:"bytes"`
	Count int    `json:"count"`
	Type  string `json:"type"`
	Op    string `json:"op"`
	Root  int    `json:"root"`
	Result
	InPlace Result `json:"in_place,omitzero"` // a transfer has none
}

// Result is a measurement over all ranks. Bandwidths are in 10⁹ bytes a second.
type Result struct {
	Microseconds float64 `json:"time_us"`
	AlgBandwidth float64 `json:"algbw_gbs"`
	BusBandwidth float64 `json:"busbw_gbs"`
	Wrong        *int    `json:"wrong"` // nil if nothing was checked
}

func newReport(config Config, members []Member) *Report {
	var backends []string
	for _, m := range members {
		if !slices.Contains(backends, m.Backend) {
			backends = append(backends, m.Backend)
		}
	}
	return &Report{
		Schema: 1, Collective: config.name(), Backend: strings.Join(backends, ","),
		Ranks: len(members), Buffers: config.Registration.String(),
		Warmups: config.Warmups, Iterations: config.Iterations, Members: members,
	}
}

// combine takes the [Average] of the ranks' times, and the sum of their wrong elements.
func (c Config) combine(samples []sample, bytes int, busFactor float64) (result Result) {
	var total sample
	least, most := samples[0].Elapsed, samples[0].Elapsed
	for _, s := range samples {
		least, most = min(least, s.Elapsed), max(most, s.Elapsed)
		total.Elapsed += s.Elapsed
		total.Wrong += s.Wrong
	}
	elapsed := [...]time.Duration{Mean: total.Elapsed / time.Duration(len(samples)), OfRank0: samples[0].Elapsed, Least: least, Most: most}[c.Average]
	nanoseconds := float64(max(elapsed, 1)) / float64(c.Iterations)
	result.Microseconds = nanoseconds / 1e3
	result.AlgBandwidth = float64(bytes) / nanoseconds
	result.BusBandwidth = result.AlgBandwidth * busFactor
	if c.Checks > 0 {
		result.Wrong = &total.Wrong
	}
	return result
}

func (r *Report) results() (results []Result) {
	for _, row := range r.Rows {
		results = append(results, row.results()...)
	}
	return results
}

func (r Row) results() []Result {
	if r.InPlace == (Result{}) {
		return []Result{r.Result}
	}
	return []Result{r.Result, r.InPlace}
}

func (r *Report) wrong() (total int) {
	for _, result := range r.results() {
		if result.Wrong != nil {
			total += *result.Wrong
		}
	}
	return total
}

func (r *Report) meanBusBandwidth() (mean float64) {
	results := r.results()
	for _, result := range results {
		mean += result.BusBandwidth / float64(len(results))
	}
	return mean
}
