package profile

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/dwarf"
)

// ReadGmon reads the gmon.out that a program built with -pg has left. Its stacks are one function deep.
func ReadGmon(data []byte, program *debuginfo.Program) (*Profile, error) {
	const header, histogram, arc = 20, 0, 1
	if !bytes.HasPrefix(data, []byte("gmon")) || len(data) < header {
		return nil, errors.New("it is not a gmon.out")
	}
	exe, abi := program.Modules()[0], program.Arch.ABI
	p, r := New(exe.Name(), "cpu"), dwarf.Reader{Data: data[header:], Big: abi.Big}
	foreign := fmt.Errorf("it was not written by this build of %s", exe.Path)
	for left := len(data) - header; left > 0; {
		has := func(n int) bool { left -= n; return left >= 0 }
		switch tag := r.Byte(); {
		case tag == histogram && has(1+2*abi.Ptr+24):
			low, high, bins, rate := r.Uint(abi.Ptr), r.Uint(abi.Ptr), r.Uint(4), r.Uint(4)
			if r.Bytes(16); rate == 0 || !has(2*int(bins)) {
				return nil, errors.New("it is cut short or damaged")
			}
			if end := exe.Symbols("etext"); end != nil && high-end[0].Addr >= 16 || low < exe.Low || high > exe.High {
				return nil, foreign
			}
			// The C library spreads addresses over the bins by a scale of 16 bits.
			scale := uint64(float32(2*bins) / float32(high-low) * 65536)
			for i := range bins {
				if n := int64(r.Uint(2)); n > 0 {
					pc := low + 2*((i<<16+scale-1)/max(scale, 1))
					p.add([]int{p.frame(called(program.PlaceAt(pc)))}, n, n*1e9/int64(rate))
				}
			}
		case tag == arc && has(1+2*abi.Ptr+4):
			from, to, calls := r.Uint(abi.Ptr), r.Uint(abi.Ptr), r.Uint(4)
			if !exe.File.IsCode(to) {
				return nil, foreign
			}
			// The caller's address has been rounded down, so its line is not known.
			p.addArc(called(program.PlaceAt(from)).row(false), called(program.PlaceAt(to)).row(false), int64(calls))
		default:
			return nil, errors.New("it is cut short or damaged")
		}
	}
	return p, nil
}
