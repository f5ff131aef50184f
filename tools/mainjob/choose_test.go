package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

func nccl(window device.Support) []ccl.Library {
	return []ccl.Library{{Name: "host", Backend: "host"}, {
		Name: "nccl", Backend: "cuda", Version: "2.27.3",
		Capabilities: map[device.Capability]device.Support{ccl.CapMemAlloc: {Supported: true}, ccl.CapWindowRegister: window},
	}}
}

func TestChoose(t *testing.T) {
	const onHost, hostFlags = "2 host ranks over a symmetric window, because ", "--np 2 --backend host -R 2"
	withWindows := nccl(device.Support{Supported: true})
	for name, c := range map[string]struct {
		found       []gpus
		libraries   []ccl.Library
		says, flags string
	}{
		"no backend": {nil, nil, onHost + "no GPU was found", hostFlags},
		"no GPU":     {[]gpus{{"cuda", 0}}, withWindows, onHost + "no GPU was found", hostFlags},
		"one GPU":    {[]gpus{{"cuda", 1}}, withWindows, onHost + "cuda has only one GPU", hostFlags},
		"no library": {[]gpus{{"maca", 4}}, withWindows, onHost + "maca has no collective library", hostFlags},
		"library fails to load": {
			[]gpus{{"cuda", 4}}, []ccl.Library{{Name: "nccl", Backend: "cuda", Err: errors.New("no libnccl.so.2")}},
			onHost + "nccl cannot be used: no libnccl.so.2", hostFlags,
		},
		"windows gated off": {
			[]gpus{{"cuda", 4}}, nccl(device.Support{Reason: "too old"}),
			"4 cuda ranks over plain buffers, because nccl has no window_register: too old", "--np 4 --backend cuda -R 0",
		},
		"second backend has windows": {
			[]gpus{{"other", 1}, {"cuda", 8}}, withWindows,
			"8 cuda ranks over a symmetric window, because there are 8 GPUs, and nccl 2.27.3 has windows", "--np 8 --backend cuda -R 2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			chosen := choose(c.found, c.libraries)
			assert.Equal(t, "All-reduce on "+c.says+".", chosen.String())
			assert.Contains(t, strings.Join(chosen.arguments(), " "), c.flags)
		})
	}
}
