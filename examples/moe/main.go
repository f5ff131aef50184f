// Moe is the dispatch and combine of a mixture-of-experts layer, with one expert on each rank.
// Experts get different numbers of tokens, so both steps are an all-to-all-v.
//
//	halyard run --np 4 -- go run ./examples/moe
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
)

const (
	tokens = 256 // on each rank
	hidden = 64  // float32 values in a token
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	rank, err := halyard.Init(ctx, halyard.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rank.Close()) }()
	comm := rank.Comm

	// The router favours the low experts, so the load is uneven.
	router := rand.New(rand.NewPCG(uint64(comm.Rank()), 0))
	experts := make([]int, tokens)
	for token := range experts {
		experts[token] = min(router.IntN(comm.Size()), router.IntN(comm.Size()))
	}
	input := make([]float32, tokens*hidden)
	for i := range input {
		input[i] = float32(comm.Rank()*len(input) + i)
	}

	output, err := layer(ctx, comm, input, experts)
	if err != nil {
		return err
	}

	for i, got := range output {
		want := expert(experts[i/hidden], input[i])
		if got != want {
			return fmt.Errorf("value %d of token %d is %g, want %g", i%hidden, i/hidden, got, want)
		}
	}
	fmt.Printf("rank %d of %d on %s: all %d tokens came back from their experts\n", comm.Rank(), comm.Size(), rank.Device.Backend(), tokens)
	return nil
}

// expert stands for an expert's feed-forward network.
func expert(index int, x float32) float32 { return x * float32(index+2) }

// layer passes each token through the rank that experts names for it.
func layer(ctx context.Context, comm *ccl.Comm, input []float32, experts []int) ([]float32, error) {
	// A receiver must know its counts, so a plain all-to-all exchanges those first.
	sendCounts, recvCounts := make([]int, comm.Size()), make([]int, comm.Size())
	for _, e := range experts {
		sendCounts[e] += hidden
	}
	if err := ccl.AllToAll(ctx, comm, sendCounts, recvCounts); err != nil {
		return nil, err
	}
	sendParts, sendLen := parts(sendCounts)
	recvParts, recvLen := parts(recvCounts)

	// Sort the tokens by expert, and remember where each went.
	sorted := make([]float32, sendLen)
	offsets := make([]int, tokens)
	filled := make([]int, comm.Size())
	for token, e := range experts {
		offsets[token] = sendParts[e].Offset + filled[e]
		filled[e] += copy(sorted[offsets[token]:], input[token*hidden:][:hidden])
	}

	received := make([]float32, recvLen)
	if err := ccl.AllToAllV(ctx, comm, sorted, sendParts, received, recvParts); err != nil { // dispatch
		return nil, err
	}
	for i, x := range received {
		received[i] = expert(comm.Rank(), x)
	}
	if err := ccl.AllToAllV(ctx, comm, received, recvParts, sorted, sendParts); err != nil { // combine
		return nil, err
	}

	output := make([]float32, 0, len(input))
	for _, offset := range offsets {
		output = append(output, sorted[offset:][:hidden]...)
	}
	return output, nil
}

// parts lays the counts end to end.
func parts(counts []int) (list []ccl.Part, total int) {
	for _, count := range counts {
		list = append(list, ccl.Part{Offset: total, Count: count})
		total += count
	}
	return list, total
}
