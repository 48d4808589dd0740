//go:build !linux || !amd64

package inproc

import (
	"errors"
	"os"
)

func newMemory(int64) (*os.File, memory, error) {
	return nil, nil, errors.New("code is patched only on Linux for x86-64")
}

func copyMemory(*os.File, int64) (memory, error) { return nil, errors.ErrUnsupported }

func allowance() int64 { return 1 << 40 }

func cycles() uint64 { return 0 }
