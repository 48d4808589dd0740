//go:build !amd64

package x86

func cpuid(_, _ uint32) (a, b, c, d uint32) { return 0, 0, 0, 0 }
