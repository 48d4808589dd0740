package generated

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math/bits"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// maxScan bounds the search for a marker, and maxPrologue how far one is into its method.
const maxScan, maxPrologue = 1 << 16, 64

// A marker is the instructions by which a method, having made its frame, loads its ID into a scratch register.
type marker struct {
	id          uint32
	addr, start uint64 // start is that of the method
	methods     []*method
}

// idAt decodes the marker that starts code, if one does.
func idAt(a *arch.Arch, code []byte) (id uint32, ok bool) {
	var w [4]uint32
	for i := range min(len(w), len(code)/4) {
		w[i] = binary.LittleEndian.Uint32(code[4*i:])
	}
	switch a {
	case arch.AMD64: // mov $id,%r11d
		if len(code) >= 6 && code[0] == 0x41 && code[1] == 0xbb {
			return binary.LittleEndian.Uint32(code[2:]), true
		}
	case arch.ARM:
		pair := func(low, high, register uint32) (uint32, bool) { // movw, movt
			half := func(w uint32) uint32 { return w>>4&0xf000 | w&0xfff }
			return half(high)<<16 | half(low), low&0xfff0f000 == 0xe3000000|register<<12 && high&0xfff0f000 == 0xe3400000|register<<12
		}
		if magic, ok := pair(w[0], w[1], 8); ok && magic == 0xbeefdead {
			return pair(w[2], w[3], 8)
		} else if w[0]&0xfffff000 == 0xe3a0c000 { // mov r12, #id
			return bits.RotateLeft32(w[0]&0xff, -2*int(w[0]>>8&15)), true
		}
		return pair(w[0], w[1], 12)
	case arch.ARM64: // movz, movk, of w16 or x16
		const mask = 0x7fe0001f
		return w[1]>>5<<16 | w[0]>>5&0xffff, w[0]&mask == 0x52800010 && w[1]&mask == 0x72a00010
	case arch.RISCV64: // lui, addiw, of x29
		return w[0]&^0xfff + uint32(int32(w[1])>>20), w[0]&0xfff == 0xeb7 && w[1]&0xfffff == 0xe8e9b
	}
	return 0, false
}

// prologue returns where the code that makes the frame starts, for a marker at an offset. It is the marker if none is found.
func prologue(a *arch.Arch, code []byte, marker int) int {
	start := marker
	if a.Link == 0 {
		for _, sub := range []string{"\x48\x81\xec....", "\x48\x83\xec."} { // sub $N,%rsp
			if at := start - len(sub); at >= 0 && string(code[at:at+3]) == sub[:3] {
				start = at
				break
			}
		}
		from := max(0, start-16)
		if i := bytes.LastIndex(code[from:start], []byte("\x55\x48\x89\xe5")); i >= 0 && !bytes.Contains(code[from+i:start], []byte{0xc3}) { // push %rbp; mov %rsp,%rbp
			return from + i
		}
		return start
	}
	for at := marker - 4; at >= max(0, marker-maxPrologue); at -= 4 {
		in := a.Decode(code[at:], false)
		if in.Len == 0 || in.Returns || binary.LittleEndian.Uint32(code[at:]) == 0 {
			break
		} else if in.Sets && in.Dest == a.SP {
			start = at
		}
	}
	return start
}

// markerFor finds the marker of the method that holds pc: the nearest before it, unless pc is in the prologue of the next.
func (c *Code) markerFor(pc uint64) *marker {
	if len(c.methods) == 0 {
		return nil
	}
	for _, reach := range []uint64{target.PageSize, maxScan} { // most are near, and memory may be far away
		a, code, step := c.Program.Arch, c.around(pc, reach, maxPrologue+16), 1
		at := int(pc - code.Base)
		if a.Link != 0 {
			at, step = at&^3, 4
		}
		for i := at + maxPrologue; i >= max(0, at-int(reach)); i -= step {
			id, ok := idAt(a, code.Data[min(i, len(code.Data)):])
			if !ok || c.methods[id] == nil {
				continue
			}
			if start := prologue(a, code.Data, i); start <= at {
				return &marker{id, code.Base + uint64(i), code.Base + uint64(start), c.methods[id]}
			}
		}
	}
	return nil
}

func (m *marker) place(p *debuginfo.Program, pc uint64) *debuginfo.Place {
	var names []string
	for _, method := range m.methods {
		names = append(names, cmp.Or(method.name, fmt.Sprintf("method %#x", m.id)))
	}
	origin := fmt.Sprintf("marker %#x, %d bytes back", m.id, pc-m.addr)
	if pc < m.addr {
		origin = fmt.Sprintf("marker %#x, %d bytes on", m.id, m.addr-pc)
	}
	place := p.NamedPlace(pc, strings.Join(names, " or "), origin)
	if place.Guess = len(names) > 1 || pc < m.addr; place.Guess {
		return place
	}
	method, start := m.methods[0], m.start
	if method.offset != 0 {
		start = m.addr - method.offset
	}
	var last *inlined
	for i, in := range method.inlined {
		if in.offset <= pc-start && (last == nil || in.offset >= last.offset) {
			last = &method.inlined[i]
		}
	}
	if last == nil {
		return place
	}
	inner := p.NamedPlace(pc, last.name, fmt.Sprintf("inlined from %d bytes back, with no end given", pc-start-last.offset))
	inner.Outer, inner.Guess = place, true
	return inner
}
