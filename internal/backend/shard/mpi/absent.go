//go:build !mpi

package mpi

import "errors"

// Init fails, since this binary has no MPI.
func Init(...Patience) (transports []Transport, finish func() error, err error) {
	return nil, nil, errors.New("this binary was built without MPI; install Open MPI (libopenmpi-dev and openmpi-bin on Debian) " +
		"and build one with `go build -tags mpi ./cmd/idem`")
}
