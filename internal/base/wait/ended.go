package wait

import "context"

// Ended makes a collective step's result match the context's error too, if the context has ended.
// The text stays as every other rank has it.
func Ended(ctx context.Context, result error) error {
	if ctx.Err() == nil || result == nil {
		return result
	}
	return endedError{result, ctx.Err()}
}

type endedError struct {
	error
	ended error
}

func (e endedError) Unwrap() []error { return []error{e.error, e.ended} }
