package main

import "math/rand/v2"

const (
	features, batch = 8, 48
	learningRate    = 0.02
	// Gradients are summed in fixed point. Unlike a sum of floats, that gives the same bits
	// however many ranks share the batch.
	fixedOne = 1 << 32
)

// model is a linear regression.
type model struct {
	step    int64
	weights [features]float64
}

// residual returns a sample's inputs, and how far the model's prediction for it is off.
func (m *model) residual(sample int64) (x [features]float64, off float64) {
	random := rand.New(rand.NewPCG(uint64(sample), 0))
	for i := range x {
		x[i] = random.NormFloat64()
		off += (m.weights[i] - float64(i+1)) * x[i] // the true weights are 1, 2, 3, ...
	}
	return x, off
}

// gradient covers one rank's share of this step's batch.
func (m *model) gradient(rank, size int) []int64 {
	sum := make([]int64, features)
	for sample := rank; sample < batch; sample += size {
		x, off := m.residual(m.step*batch + int64(sample))
		for i := range sum {
			sum[i] += int64(off * x[i] * fixedOne)
		}
	}
	return sum
}

func (m *model) update(gradient []int64) {
	for i, sum := range gradient {
		m.weights[i] -= learningRate * float64(sum) / fixedOne / batch
	}
	m.step++
}

// loss is the mean squared error on samples that training has not seen.
func (m *model) loss() (mean float64) {
	for sample := range int64(batch) {
		_, off := m.residual(-1 - sample)
		mean += off * off / batch
	}
	return mean
}
