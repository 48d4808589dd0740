package x86

func cpuid(leaf, subleaf uint32) (a, b, c, d uint32)
