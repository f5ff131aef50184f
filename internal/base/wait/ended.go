package wait

import "context"

// Ended makes a verdict match the context's error too, if the context has ended.
// The text stays as every other rank has it.
func Ended(ctx context.Context, verdict error) error {
	if ctx.Err() == nil || verdict == nil {
		return verdict
	}
	return endedError{verdict, ctx.Err()}
}

type endedError struct {
	error
	ended error
}

func (e endedError) Unwrap() []error { return []error{e.error, e.ended} }
