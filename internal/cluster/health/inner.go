package health

import (
	"context"
	"time"
)

// WarnAfter is how long a call waits before it logs whom it awaits.
const WarnAfter = time.Minute

type innerKey struct{}

// Inner marks the calls that are made with the context as steps of another, which is the one to be reported.
func Inner(ctx context.Context) context.Context { return context.WithValue(ctx, innerKey{}, true) }

// IsInner reports whether the context comes from [Inner].
func IsInner(ctx context.Context) bool { return ctx.Value(innerKey{}) != nil }
