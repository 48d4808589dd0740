package x86

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/cpu"
)

// featureBits names the bits of cpuid that stand for instructions which a program can run, as /proc/cpuinfo does.
var featureBits = []struct {
	leaf, subleaf uint32
	register      int // of eax, ebx, ecx and edx
	names         map[int]string
}{
	{1, 0, 2, map[int]string{0: "sse3", 1: "pclmulqdq", 9: "ssse3", 12: "fma", 13: "cx16", 19: "sse4_1", 20: "sse4_2", 22: "movbe", 23: "popcnt",
		25: "aes", 27: "xsave", 28: "avx", 29: "f16c"}},
	{7, 0, 1, map[int]string{0: "fsgsbase", 3: "bmi1", 5: "avx2", 8: "bmi2", 11: "rtm", 16: "avx512f", 17: "avx512dq", 19: "adx", 21: "avx512ifma",
		23: "clflushopt", 24: "clwb", 28: "avx512cd", 29: "sha_ni", 30: "avx512bw", 31: "avx512vl"}},
	{7, 0, 2, map[int]string{1: "avx512vbmi", 4: "ospke", 5: "waitpkg", 6: "avx512_vbmi2", 8: "gfni", 9: "vaes", 10: "vpclmulqdq", 11: "avx512_vnni",
		12: "avx512_bitalg", 14: "avx512_vpopcntdq", 27: "movdiri", 28: "movdir64b"}},
	{7, 0, 3, map[int]string{8: "avx512_vp2intersect", 14: "serialize", 22: "amx_bf16", 23: "avx512_fp16", 24: "amx_tile", 25: "amx_int8"}},
	{7, 1, 0, map[int]string{4: "avx_vnni", 5: "avx512_bf16"}},
	{0xd, 1, 0, map[int]string{0: "xsaveopt", 1: "xsavec"}},
	{0x80000001, 0, 2, map[int]string{0: "lahf_lm", 5: "abm", 6: "sse4a", 11: "xop", 16: "fma4"}},
}

// HostFeatures returns the extensions that programs can use on this machine, in order.
var HostFeatures = sync.OnceValue(func() (names []string) {
	for _, f := range featureBits {
		highest, _, _, _ := cpuid(f.leaf&0x80000000, 0)
		if f.leaf > highest {
			continue
		}
		var words [4]uint32
		words[0], words[1], words[2], words[3] = cpuid(f.leaf, f.subleaf)
		for bit, name := range f.names {
			switchedOff := strings.HasPrefix(name, "avx512") && !cpu.X86.HasAVX512F || strings.HasPrefix(name, "avx") && !cpu.X86.HasAVX
			if words[f.register]>>bit&1 != 0 && !switchedOff {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
})

// A hostArea is the layout of this machine's Xsave.
type hostArea struct {
	size    int
	offsets [zmmExtra + 1]uint32 // 0 for a component that it lacks
}

var hostLayout = sync.OnceValue(func() (a hostArea) {
	a.size = FxsaveSize
	if !slices.Contains(HostFeatures(), "xsave") {
		return a
	}
	_, size, _, _ := cpuid(0xd, 0)
	a.size = int(size)
	for component, feature := range componentFeatures {
		if slices.Contains(HostFeatures(), feature) {
			_, a.offsets[component], _, _ = cpuid(0xd, component)
		}
	}
	return a
})

var componentFeatures = map[uint32]string{avx: "avx", mask: "avx512f", zmmHigh: "avx512f", zmmExtra: "avx512f"}

// PortableSize is the greatest size of what Portable returns.
const PortableSize = 2688

// Portable returns this machine's xsave area in Intel's layout, with only the registers in it, and no zeros at the end.
func Portable(area []byte) []byte {
	const registersEnd = 416
	out := make([]byte, PortableSize)
	copy(out, area[:registersEnd])
	for component, at := range intelLayout {
		if offset := hostLayout().offsets[component]; offset != 0 && int(offset+at[1]) <= len(area) {
			copy(out[at[0]:], area[offset:offset+at[1]])
		}
	}
	for len(out) > 0 && out[len(out)-1] == 0 {
		out = out[:len(out)-1]
	}
	return out
}

// Local undoes Portable, for this machine. If that lacks a register which is not zero, it names the feature instead.
func Local(portable []byte) (area []byte, lacks string) {
	const registersEnd = 416
	full, host := make([]byte, PortableSize), hostLayout()
	copy(full, portable)
	area = make([]byte, host.size)
	copy(area, full[:registersEnd])
	used := uint64(1<<x87 | 1<<sse)
	for _, component := range []uint32{avx, mask, zmmHigh, zmmExtra} {
		at := intelLayout[component]
		part := full[at[0] : at[0]+at[1]]
		if !slices.ContainsFunc(part, func(b byte) bool { return b != 0 }) {
			continue
		}
		if host.offsets[component] == 0 {
			return nil, componentFeatures[component]
		}
		copy(area[host.offsets[component]:], part)
		used |= 1 << component
	}
	if len(area) > FxsaveSize {
		binary.LittleEndian.PutUint64(area[FxsaveSize:], used)
	}
	return area, ""
}
