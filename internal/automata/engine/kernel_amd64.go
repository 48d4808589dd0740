package engine

import "golang.org/x/sys/cpu"

func vectorKernels() (all []kernel) {
	if cpu.X86.HasAVX512BW && cpu.X86.HasAVX512F && cpu.X86.HasAVX2 {
		all = append(all, kernel{"avx512", transposeAVX512, chooseAVX512, mergeAVX512, func(s *stream) int { return sweepAVX512(&s.frame) }, sampleAVX2, shuffleAVX2})
	}
	if cpu.X86.HasAVX2 {
		all = append(all, kernel{"avx2", transposeAVX2, chooseAVX2, mergeAVX2, func(s *stream) int { return sweepAVX2(&s.frame) }, sampleAVX2, shuffleAVX2})
	}
	return all
}

func transposeAVX512(first *vector, text *[blockBytes]byte)
func chooseAVX512(vectors *vector, choices []choice)
func mergeAVX512(to, from *vector)
func sweepAVX512(f *frame) int

func transposeAVX2(first *vector, text *[blockBytes]byte)
func chooseAVX2(vectors *vector, choices []choice)
func mergeAVX2(to, from *vector)
func sweepAVX2(f *frame) int

func sampleAVX2(f *filter, text *window, found *sampling)
func shuffleAVX2(h *halves, text *window, found *shortSampling)
