//go:build !linux

package saved

import (
	"errors"
	"os"
)

// namelessFile fails, since only Linux can replay.
func namelessFile() (*os.File, error) { return nil, errors.ErrUnsupported }
