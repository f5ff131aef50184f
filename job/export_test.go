package job

import (
	"context"
	"time"
)

// JoinImpatiently warns after that time. It is for a job with no secret.
func JoinImpatiently(ctx context.Context, options Options, patience time.Duration) (*Group, error) {
	inv, err := options.resolve(ctx)
	if err != nil {
		return nil, err
	}
	inv.patience = patience
	return join(ctx, inv)
}

// AddressOf returns where the ranks of that job meet, if that is on TCP.
func AddressOf(options Options) (string, error) {
	inv, err := options.resolve(context.Background())
	return inv.address, err
}

// SocketOf returns where the ranks of that job meet.
func SocketOf(options Options) string {
	inv, _ := options.resolve(context.Background())
	return inv.socket()
}
