//go:build !linux || !(amd64 || arm64) || static || cudasim

package main

import (
	"errors"

	"github.com/idem-llm/idem/internal/backend/gpu/device"
)

func (*report) cublasRate(device.Device, uint64) (float64, error) {
	return 0, errors.New("that takes Linux and a real GPU")
}
