package job

import (
	"context"
	"time"
)

// JoinWarningAfter is Join with the delay of its warning. It is for a job with no secret.
func JoinWarningAfter(ctx context.Context, options Options, warnAfter time.Duration) (*Group, error) {
	cfg, err := options.resolve(ctx)
	if err != nil {
		return nil, err
	}
	cfg.warnAfter = warnAfter
	return join(ctx, cfg)
}

// AddressOf returns where the ranks of that job bootstrap, if that is on TCP.
func AddressOf(options Options) (string, error) {
	cfg, err := options.resolve(context.Background())
	return cfg.address, err
}

// SocketOf returns where the ranks of that job bootstrap.
func SocketOf(options Options) string {
	cfg, _ := options.resolve(context.Background())
	return cfg.socket()
}
