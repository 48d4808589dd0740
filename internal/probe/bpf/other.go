//go:build !linux || !amd64

package bpf

import (
	"errors"
	"io"
	"time"

	"github.com/cilium/ebpf"
)

const supported = false

func sample(time.Duration, *ebpf.Program) ([]io.Closer, error) { return nil, errors.ErrUnsupported }
