//go:build cgo && gpu

package hccl

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/errs"
)

func TestModelsDiffer(t *testing.T) {
	for model, hasBFloat16 := range map[string]bool{
		"Ascend910": false, "Ascend910B": false, "Ascend910ProA": false, "Ascend910B3": true, "Ascend910_9391": true, "Ascend950PR_958b": true,
	} {
		assert.NoError(t, serves(model))
		assert.Equal(t, hasBFloat16, reduces(model, driver.BFloat16, driver.Sum), model)
	}
	assert.ErrorIs(t, serves("Ascend310P3"), errs.ErrNotSupported)
}
