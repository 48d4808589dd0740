//go:build !linux

package profile

import "context"

// Process fails.
func Process(context.Context, int, Options) (*Profile, error) { return nil, ErrForbidden }

// Launch fails.
func Launch(context.Context, []string, Options) (*Profile, error) { return nil, ErrForbidden }

// Machine fails.
func Machine(context.Context, []string, Options) (*Profile, error) { return nil, ErrForbidden }

func beside(int, Options) (finish func() *Profile, _ error) { return nil, ErrForbidden }
