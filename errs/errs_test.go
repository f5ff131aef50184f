package errs_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
)

func TestText(t *testing.T) {
	vendor := &errs.Error{Class: errs.ErrOutOfMemory, Code: 2, Name: "CUDA_ERROR_OUT_OF_MEMORY", Err: errors.New("cuMemCreate")}
	for want, err := range map[string]error{
		"busy":                    &errs.Error{Class: errs.ErrBusy},
		"Join: rank 3: no rank 7": errs.Wrap("Join", "", &errs.RankError{Rank: 3, Err: errs.New(errs.ErrInvalidArgument, "no rank %d", 7)}),
		"Init: Alloc on cuda: cuMemCreate (CUDA_ERROR_OUT_OF_MEMORY, code 2)": errs.Wrap("Init", "", errs.Wrap("Alloc", "cuda", vendor)),
	} {
		assert.EqualError(t, err, want)
	}
}

func TestWrapKeepsClassCodeAndCause(t *testing.T) {
	err := errs.Wrap("Alloc", "cuda", fmt.Errorf("step 2: %w", &errs.Error{Class: errs.ErrNotSupported, Code: 801, Err: io.EOF}))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, err, io.EOF)
	require.NotErrorIs(t, err, errs.ErrBusy)
	var outer *errs.Error
	require.ErrorAs(t, err, &outer)
	assert.Equal(t, "Alloc cuda 801", fmt.Sprint(outer.Op, " ", outer.Backend, " ", outer.Code))
	require.NoError(t, errs.Wrap("Alloc", "cuda", nil))
}
