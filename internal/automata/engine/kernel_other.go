//go:build !amd64

package engine

func vectorKernels() []kernel { return nil }
