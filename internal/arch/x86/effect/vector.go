package effect

import (
	"slices"
	"strings"
)

// sizes are those of the elements that a letter stands for in the name of an instruction.
var sizes = map[byte]int{'B': 1, 'W': 2, 'D': 4, 'Q': 8}

// vector reads any instruction that the others have left, which is one on vectors or masks.
func (r *reader) vector() {
	r.name = strings.TrimSuffix(r.name, "_XMM")
	a := r.args
	switch {
	case len(a) == 0 || a[0].Kind == Immediate:
	case r.is("COMI", "UCOMI", "TESTP", "KORTEST", "KTEST"), r.name == "PTEST":
		r.write(flags, Compare, a...)
	case r.is("PCMPESTR", "PCMPISTR"):
		to := general(RCX, 4)
		if strings.Contains(r.name, "STRM") {
			to = Operand{Kind: Vector, Size: 16}
		}
		r.write(to, Other, a...)
		r.write(flags, Other, a...)
	case r.is("MASKMOVDQU", "MASKMOVQ"):
	case r.is("GATHER", "PGATHER", "SCATTER", "PSCATTER"):
		r.write(a[0], Unknown)
		if mask := (Operand{Kind: Mask, N: r.Masked, Size: 8}); r.Masked != 0 {
			r.write(mask, Unknown)
		} else {
			r.write(a[len(a)-1], Unknown)
		}
	case r.wholeMove():
	case r.Masked != 0 || r.x.Broadcast || slices.ContainsFunc(a, func(o Operand) bool { return o.Kind == Elsewhere }):
		r.write(a[0], Unknown)
	case r.partMove(), r.rearrangement():
	default:
		r.computation()
	}
	if r.Element == 0 {
		r.Masked, r.Zeroing = 0, false
	}
}

func (r *reader) wholeMove() bool {
	if !r.is("MOVAP", "MOVUP", "MOVDQA", "MOVDQU", "MOVNTP", "MOVNTDQ", "LDDQU") {
		return false
	}
	r.resize(max(r.args[0].Size, r.args[1].Size))
	r.move(r.args[0], r.args[1], Zero)
	r.Element = map[string]int{"U8": 1, "16": 2, "32": 4, "64": 8, "PS": 4, "PD": 8}[r.name[len(r.name)-2:]]
	return true
}

// sources returns the operands that are read, but for an immediate. In the old encodings the first is also the one that is written.
func (r *reader) sources() (from []Operand, immediate int) {
	from = r.args
	if last := from[len(from)-1]; last.Kind == Immediate {
		from, immediate = from[:len(from)-1], int(uint8(last.Value))
	}
	if r.vex && len(from) > 1 {
		from = from[1:]
	}
	return from, immediate
}

// partMove reads an instruction that moves one element, or one half.
func (r *reader) partMove() bool {
	from, n := r.sources()
	to, last := r.args[0], from[len(from)-1]
	letter := sizes[r.name[len(r.name)-1]]
	switch {
	case r.name == "MOVD", r.name == "MOVQ", r.is("KMOV"):
		r.extract(letter, 0)
	case r.name == "MOVSS", r.name == "MOVSD":
		size := map[string]int{"MOVSS": 4, "MOVSD": 8}[r.name]
		if to.Kind == Memory || last.Kind == Memory {
			r.extract(size, 0)
		} else {
			r.insert(size, 0, 0)
		}
	case r.name == "MOVLHPS":
		r.insert(8, 8, 0)
	case r.name == "MOVHLPS":
		r.insert(8, 0, 8)
	case r.is("MOVLP", "MOVHP"):
		half := 8 * strings.IndexByte("LH", r.name[3])
		if to.Kind == Memory {
			r.extract(8, half)
		} else {
			r.insert(8, half, 0)
		}
	case r.is("PEXTR"):
		r.extract(letter, n*letter%16)
	case r.name == "EXTRACTPS":
		r.extract(4, n*4%16)
	case r.is("EXTRACTF", "EXTRACTI"):
		r.extract(to.Size, n*to.Size%last.Size)
	case r.is("PINSR"):
		r.insert(letter, n*letter%16, 0)
	case r.is("INSERTF", "INSERTI"):
		r.insert(last.Size, n*last.Size%to.Size, 0)
	default:
		return false
	}
	return true
}

// extract makes the first operand some bytes of the last, and zeros.
func (r *reader) extract(size, at int) {
	r.resize(size)
	from, _ := r.sources()
	r.shuffle(r.args[0], func(i int) (int, int) {
		if i >= size {
			return Zero, 0
		}
		return 0, at + i
	}, from[len(from)-1])
}

// insert makes the first operand the first source, with some bytes of the second at an offset.
func (r *reader) insert(size, offset, at int) {
	r.resize(size)
	from, _ := r.sources()
	r.shuffle(r.args[0], func(i int) (int, int) {
		switch {
		case i >= offset && i < offset+size:
			return 1, at + i - offset
		case r.vex:
			return 0, i
		}
		return Kept, 0
	}, from...)
}

// rearrangement reads an instruction that puts the elements of its sources in an order that it names itself.
func (r *reader) rearrangement() bool {
	from, n := r.sources()
	immediate := r.args[len(r.args)-1].Kind == Immediate
	pick := r.orderOfTwo(n, immediate)
	if pick == nil {
		from = from[len(from)-1:]
		pick = r.orderOfOne(n, immediate, from[0])
	}
	if pick != nil {
		r.shuffle(r.args[0], pick, from...)
	}
	return pick != nil
}

// orderOfTwo returns the Pick of an instruction with two sources, or nil. Most work on each 16 bytes alone.
func (r *reader) orderOfTwo(n int, immediate bool) func(int) (int, int) {
	floats := map[string]int{"PS": 4, "PD": 8}[r.name[len(r.name)-2:]]
	switch {
	case r.is("PUNPCK", "UNPCK"):
		rest := r.name[strings.IndexByte(r.name, 'K')+1:]
		size, half := max(floats, sizes[rest[1]]), 8*strings.IndexByte("LH", rest[0])
		return func(i int) (int, int) { return i / size % 2, i&^15 + half + i%16/(2*size)*size + i%size }
	case !immediate:
	case r.name == "SHUFPS":
		return func(i int) (int, int) { return i / 8 % 2, i&^15 + n>>(i%16/4*2)&3*4 + i%4 }
	case r.name == "SHUFPD":
		return func(i int) (int, int) { return i / 8 % 2, i&^15 + n>>(i/8)&1*8 + i%8 }
	case r.is("BLENDP", "PBLENDW", "PBLENDD"):
		size := floats
		if r.is("PBLEND") {
			size = sizes[r.name[6]]
		}
		return func(i int) (int, int) { return n >> (i / size % 8) & 1, i }
	case r.name == "PALIGNR":
		return func(i int) (int, int) {
			if at := i%16 + n; at < 32 {
				return 1 - at/16, i&^15 + at%16
			}
			return Zero, 0
		}
	case r.is("PERM2"):
		return func(i int) (int, int) {
			if choice := n >> (i / 16 * 4); choice&8 == 0 {
				return choice >> 1 & 1, choice&1*16 + i%16
			}
			return Zero, 0
		}
	}
	return nil
}

// orderOfOne is orderOfTwo for one source.
func (r *reader) orderOfOne(n int, immediate bool, from Operand) func(int) (int, int) {
	switch {
	case r.is("PMOVZX", "PMOVSX"):
		narrow, wide, fill := sizes[r.name[6]], sizes[r.name[7]], map[byte]int{'Z': Zero, 'S': Sign}[r.name[4]]
		return func(i int) (int, int) {
			if i%wide >= narrow {
				return fill, i/wide*narrow + narrow - 1
			}
			return 0, i/wide*narrow + i%wide
		}
	case r.is("PBROADCAST", "BROADCAST") && from.Kind != Mask:
		size := broadcastSize(r.name, from)
		return func(i int) (int, int) { return 0, i % size }
	case r.name == "MOVDDUP":
		return func(i int) (int, int) { return 0, i&^15 + i%8 }
	case r.name == "MOVSLDUP", r.name == "MOVSHDUP":
		half := 4 * strings.IndexByte("LH", r.name[4])
		return func(i int) (int, int) { return 0, i&^7 + half + i%4 }
	case !immediate:
	case r.name == "PSHUFD", r.name == "PERMILPS":
		return func(i int) (int, int) { return 0, i&^15 + n>>(i%16/4*2)&3*4 + i%4 }
	case r.name == "PERMILPD":
		return func(i int) (int, int) { return 0, i&^15 + n>>(i/8)&1*8 + i%8 }
	case r.name == "PERMQ", r.name == "PERMPD":
		return func(i int) (int, int) { return 0, i&^31 + n>>(i%32/8*2)&3*8 + i%8 }
	case r.name == "PSHUFLW", r.name == "PSHUFHW":
		half := strings.IndexByte("LH", r.name[5])
		return func(i int) (int, int) {
			if i/8%2 != half {
				return 0, i
			}
			return 0, i&^7 + n>>(i%8/2*2)&3*2 + i%2
		}
	case r.name == "PSRLDQ", r.name == "PSLLDQ":
		by := map[byte]int{'R': n, 'L': -n}[r.name[2]]
		return func(i int) (int, int) {
			if at := i%16 + by; at >= 0 && at < 16 {
				return 0, i + by
			}
			return Zero, 0
		}
	}
	return nil
}

func broadcastSize(name string, from Operand) int {
	switch rest := name[strings.Index(name, "CAST")+4:]; {
	case from.Kind == Memory:
		return from.Size
	case len(rest) == 1:
		return sizes[rest[0]]
	case rest == "SS":
		return 4
	}
	return 8
}

// computation reads an instruction that makes new values.
func (r *reader) computation() {
	from, _ := r.sources()
	to, op, lane := r.args[0], Other, 0
	if r.is("CVT", "SQRT", "ROUND", "PABS", "PMOVMSK", "MOVMSK") {
		from = from[len(from)-1:]
	} else if r.is("FM", "FNM", "PTERNLOG") {
		from = append([]Operand{to}, from...)
	}
	suffix := r.name[len(r.name)-2:]
	switch {
	case len(from) == 2 && from[0] == from[1] && r.is("PXOR", "XORP", "PSUB", "PCMPEQ", "PCMPGT", "KXOR", "KXNOR"):
		op, from = Constant, nil
	case r.name == "PADDD", r.name == "PADDQ":
		op, lane = Add, sizes[suffix[1]]
	case r.name == "PSUBD", r.name == "PSUBQ":
		op, lane = Subtract, sizes[suffix[1]]
	case r.is("ADDP", "SUBP", "MULP", "DIVP", "ADDS", "SUBS", "MULS", "DIVS", "MIN", "MAX", "SQRT", "ANDP", "ANDNP", "ORP", "XORP", "FMADD", "FMSUB"):
		lane = map[byte]int{'S': 4, 'D': 8}[suffix[1]]
	}
	scalar := map[string]int{"SS": 4, "SD": 8}[suffix]
	if scalar != 0 && !r.vex && to.Kind == Vector && !r.is("P") {
		to.Size = scalar
	}
	if to.Kind == Memory { // it may store only some elements
		op = Unknown
	}
	r.write(to, op, from...).Lane = lane
}
