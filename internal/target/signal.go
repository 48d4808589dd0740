package target

import (
	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/ctype"
)

// A Siginfo is a signal, by Linux's numbers.
type Siginfo struct {
	Number int

	// Detailed says that the rest is known. A Code above 0 is from the
	// kernel, and then a fault has an Addr; any other signal has a Sender.
	Detailed bool
	Code     int
	Addr     uint64
	Sender   int
}

// A Signaller is a Thread that can say which signal it is about to take, or died of.
type Signaller interface {
	// Siginfo returns nil if there is none.
	Siginfo() *Siginfo
}

// SignalOf returns a thread's signal, or nil.
func SignalOf(t Thread) *Siginfo {
	if s, ok := t.(Signaller); ok {
		return s.Siginfo()
	}
	return nil
}

// codeAt returns where si_code is. MIPS has it before si_errno.
func codeAt(a *arch.Arch) int {
	if a == arch.MIPS64 {
		return 4
	}
	return 8
}

// ParseSiginfo decodes a siginfo_t, or returns nil if data is too short for one.
func ParseSiginfo(data []byte, a *arch.Arch) *Siginfo {
	word := a.ABI.Ptr
	if len(data) < 8+2*word {
		return nil
	}
	field := func(at int) int { return int(int32(ctype.Uint(data[at:at+4], a.ABI.Big))) }
	s := &Siginfo{Number: a.UsualSignal(field(0)), Detailed: true, Code: field(codeAt(a))}
	if s.Code > 0 {
		s.Addr = ctype.Uint(data[8+word:8+2*word], a.ABI.Big)
	} else {
		s.Sender = field(8 + word)
	}
	return s
}

// A Secretive is a Process that has asked for some of its memory to be left out of cores.
type Secretive interface {
	// Undumpable returns where those mappings start.
	Undumpable() []uint64
}

// Encode returns a siginfo_t, or nil if s is nil.
func (s *Siginfo) Encode(a *arch.Arch) []byte {
	if s == nil {
		return nil
	}
	data, word := make([]byte, 128), a.ABI.Ptr
	ctype.PutUint(data[:4], uint64(a.OwnSignal(s.Number)), a.ABI.Big)
	ctype.PutUint(data[codeAt(a):][:4], uint64(s.Code), a.ABI.Big)
	if s.Code > 0 {
		ctype.PutUint(data[8+word:][:word], s.Addr, a.ABI.Big)
	} else {
		ctype.PutUint(data[8+word:][:4], uint64(s.Sender), a.ABI.Big)
	}
	return data
}
