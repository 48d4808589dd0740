package x86

import "bytes"

// ReadsProcessor reports whether code starts with an instruction that gives the processor's clock, its identity or a
// random number: rdtsc, rdtscp, rdpmc, rdpru, cpuid, rdpid, lsl, rdrand or rdseed; or one that SavesState.
func ReadsProcessor(code []byte) bool {
	if _, saves := SavesState(code); saves {
		return true
	}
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

// SavesState reports whether code starts with the xsavec by which a dynamic linker keeps the vector registers, and how far above the
// stack pointer. That leaves out those which the processor takes for unused, and this is not a function of the program's state.
func SavesState(code []byte) (offset uint64, saves bool) {
	if len(code) < 5 || string(code[:4]) != "\x0f\xc7\x64\x24" {
		return 0, false
	}
	return uint64(int8(code[4])), true
}

// RestoresState reports whether code starts with the xrstor by which a dynamic linker takes them back.
func RestoresState(code []byte) bool { return bytes.HasPrefix(code, []byte("\x0f\xae\x6c")) }

// SavedSize returns how much xsavec has written, given the components that its header lists.
func SavedSize(components uint64) uint64 {
	size := uint64(576) // the legacy region and the header
	for component, bytes := range []uint64{2: 256, 3: 64, 4: 64, 5: 64, 6: 512, 7: 1024} {
		size += components >> component & 1 * bytes
	}
	return size
}

// MaxPrefixes is how many prefixes such an instruction has, at most.
const MaxPrefixes = 2

// IsSizePrefix reports whether a byte is one of those: a size of operand, REX, or the one that makes rdseed rdpid.
func IsSizePrefix(b byte) bool { return b == 0x66 || b == 0xf3 || b&0xf0 == 0x40 }
