package main

import (
	"fmt"
	"slices"
)

// ratio is one of our settings in one row, beside that row's best peer.
type ratio struct {
	Row     string `json:"row"`
	Setting string `json:"setting"`
	Peer    string `json:"peer"`
	// The times are medians of the rounds.
	Microseconds     float64 `json:"time_us"`
	PeerMicroseconds float64 `json:"peer_time_us"`
	SpeedUp          spread  `json:"speed_up"`
	// Rounds has every contender's times, by name.
	Rounds map[string][]float64 `json:"rounds_us"`
}

type spread struct {
	Median float64 `json:"median"`
	Least  float64 `json:"least"`
	Most   float64 `json:"most"`
}

func ratiosOf(rows []*row) (ratios []ratio) {
	for _, r := range rows {
		rounds, best := map[string][]float64{}, r.bestPeer()
		for c, own := range r.contenders {
			rounds[own.name] = r.results[c]
			if !own.isPeer {
				ratios = append(ratios, ratio{
					Row: r.name, Setting: own.name, Peer: r.contenders[best].name, Rounds: rounds,
					Microseconds: median(r.results[c]), PeerMicroseconds: median(r.results[best]), SpeedUp: speedUp(r.results[c], r.results[best]),
				})
			}
		}
	}
	return ratios
}

// bestPeer returns the index of the peer's setting with the least median.
func (r *row) bestPeer() int {
	best := -1
	for c := range r.contenders {
		if r.contenders[c].isPeer && (best < 0 || median(r.results[c]) < median(r.results[best])) {
			best = c
		}
	}
	return best
}

// speedUp pairs the rounds, in each of which the machine was much the same for both.
func speedUp(own, rival []float64) spread {
	ratios := make([]float64, len(own))
	for round := range ratios {
		ratios[round] = rival[round] / own[round]
	}
	return spread{median(ratios), slices.Min(ratios), slices.Max(ratios)}
}

func (s spread) String() string { return fmt.Sprintf("%.2f (%.2f to %.2f)", s.Median, s.Least, s.Most) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
