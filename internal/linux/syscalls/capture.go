package syscalls

import (
	"encoding/binary"

	"github.com/cqct/cqct/internal/target"
)

// A log is what a probe keeps of a call, to be written out later: its six arguments, its result, its
// number with bit 32 set once it has returned, and two pieces of memory, each an address, a length and the bytes.
const (
	logPiece = 256
	LogSize  = 64 + 2*(16+logPiece)
)

// fixedSizes is how much to keep of the kinds that point at something other than text.
var fixedSizes = map[string]int64{"data": 33, "stat": 56, "action": 32, "pair": 8, "time": 16, "sigset": 8, "limits": 16, "status": 4, "sockaddr": 110, "polls": 64}

// Captures says which memory a log needs, in two 16-bit fields: an argument's place from 1 times 4096, plus 2048 if it is
// output, plus 1024 if the next argument bounds it, plus the number of bytes, or 0 for a string.
func (s Signature) Captures() (plan int64) {
	for i, a := range s.Args {
		size, fixed := fixedSizes[a.Kind]
		if plan >= 1<<16 || !fixed && a.Kind != "path" && a.Kind != "text" {
			continue
		}
		if a.Out {
			size += 2048
		} else if a.Kind == "data" || a.Kind == "sockaddr" {
			size += 1024
		}
		plan = plan<<16 | int64(i+1)<<12 | size
	}
	return plan
}

// A log serves as the memory that it kept.
type log []byte

func (l log) word(at int) uint64 { return binary.LittleEndian.Uint64(l[at:]) }

func (l log) Read(addr uint64, p []byte) error {
	for at := 64; at < LogSize; at += 16 + logPiece {
		if piece := (target.Bytes{Base: l.word(at), Data: l[at+16:][:min(l.word(at+8), logPiece)]}); piece.Read(addr, p) == nil {
			return nil
		}
	}
	return &target.Fault{Op: "read", Addr: addr, Size: len(p)}
}

// FromLog returns the call that a log describes.
func FromLog(data []byte) *Call {
	l := log(data)
	c := New(int(int32(l.word(56))), l)
	for i := range c.Values {
		c.Values[i] = l.word(8 * i)
	}
	c.Result, c.Returned = int64(l.word(48)), l.word(56)>>32 != 0
	return c
}
