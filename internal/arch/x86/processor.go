package x86

// ReadsProcessor reports whether code starts with an instruction that gives the processor's clock, its identity or a
// random number: rdtsc, rdtscp, rdpmc, rdpru, cpuid, rdpid, lsl, rdrand or rdseed.
func ReadsProcessor(code []byte) bool {
	for n := 0; n < MaxPrefixes && len(code) > 0 && IsSizePrefix(code[0]); n++ {
		code = code[1:]
	}
	if len(code) < 3 || code[0] != 0x0f {
		return false
	}
	switch code[1] {
	case 0x31, 0x33, 0xa2:
		return true
	case 0x03:
		return code[2] >= 0xc0
	case 0x01:
		return code[2] == 0xf9 || code[2] == 0xfd
	}
	return code[1] == 0xc7 && code[2] >= 0xf0
}

// MaxPrefixes is how many prefixes such an instruction has, at most.
const MaxPrefixes = 2

// IsSizePrefix reports whether a byte is one of those: a size of operand, REX, or the one that makes rdseed rdpid.
func IsSizePrefix(b byte) bool { return b == 0x66 || b == 0xf3 || b&0xf0 == 0x40 }
