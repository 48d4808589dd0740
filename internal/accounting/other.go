//go:build !linux

package accounting

import (
	"context"
	"errors"
	"fmt"
)

func uptime() float64 { return 0 }

// Run fails.
func Run(context.Context, []string, Interval, Interval) (*Report, error) {
	return nil, fmt.Errorf("accounting needs Linux: %w", errors.ErrUnsupported)
}
