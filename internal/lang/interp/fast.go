package interp

import (
	"math"
	"unsafe"

	"github.com/cqct/cqct/internal/lang/value"
	"github.com/cqct/cqct/internal/target"
)

func reg(base unsafe.Pointer, offset int32) *Value { return (*Value)(unsafe.Add(base, offset)) }

func closureAt(base unsafe.Pointer) *closure {
	return (*closure)(unsafe.Pointer(reg(base, -valueSize).P))
}

// set leaves the pointer word alone if it can: while the collector runs,
// write barriers would make a loop four times slower.
func set(r *Value, p *value.Header, n uint64) {
	if r.N = n; r.P != p {
		r.P = p
	}
}

func (i *instr) wrap(v uint64) uint64 { return (v&i.mask ^ i.sign) - i.sign }

// key maps an integer to one that compares, unsigned, as it does in the operation's type.
func (i *instr) key(v uint64) uint64 { return v&i.mask ^ i.sign }

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// fast runs instructions until it meets one that needs more than arithmetic,
// and leaves m.ip there. It calls no function that is not inlined: one call
// would make Go spill the machine's registers at every dispatch.
//
// The slow path defines what each instruction means; see specialise.go for
// the conditions under which the forms here agree with it.
func (m *Interp) fast() {
	base, i, fuel := unsafe.Pointer(&m.stack[m.base]), m.ip, m.fuel
	for {
		var x, y *Value
		var v uint64
		var shape *value.Header
		switch i.op {
		case opMove:
			x = reg(base, i.b)
			set(reg(base, i.a), x.P, x.N)
			goto next
		case opConst:
			set(reg(base, i.a), i.tr, i.k)
			goto next
		case opGetGlobal:
			g := (*value.Cid)(unsafe.Pointer(i.tr))
			if !g.Bound {
				goto out
			}
			set(reg(base, i.a), g.Global.P, g.Global.N)
			goto next
		case opSetGlobal:
			g := (*value.Cid)(unsafe.Pointer(i.tr))
			x, g.Bound = reg(base, i.a), true
			set(&g.Global, x.P, x.N)
			goto next
		case opGetBox:
			x = &(*box)(unsafe.Pointer(reg(base, i.b).P)).v
			set(reg(base, i.a), x.P, x.N)
			goto next
		case opSetBox:
			x = reg(base, i.a)
			set(&(*box)(unsafe.Pointer(reg(base, i.b).P)).v, x.P, x.N)
			goto next
		case opGetFree:
			x = &closureAt(base).free[i.b].v
			set(reg(base, i.a), x.P, x.N)
			goto next
		case opSetFree:
			x = reg(base, i.a)
			set(&closureAt(base).free[i.b].v, x.P, x.N)
			goto next

		case opJump:
			goto jump
		case opJumpNil:
			if (reg(base, i.a).P == nil) == i.flag {
				goto jump
			}
			goto next
		case opJumpTrue:
			x = reg(base, i.a)
			if !plainTruth(x) {
				goto out
			}
			if (x.N != 0) == i.flag {
				goto jump
			}
			goto next
		case opNot:
			x = reg(base, i.b)
			if !plainTruth(x) {
				goto out
			}
			set(reg(base, i.a), i.tr, bit(x.N == 0))
			goto next

		case opGuard:
			call := i.plus(instrSize)
			x = reg(base, call.a+valueSize)
			if (*value.Cid)(unsafe.Pointer(call.tr)).Global.P != i.ta || x.N<<1 == 0 || x.P.Kind == value.KAggregate {
				goto out
			}
			set(reg(base, call.a), nil, 0)
			i = call
			goto next
		case opCallGlobal:
			x = &(*value.Cid)(unsafe.Pointer(i.tr)).Global
			goto call
		case opCall:
			x = reg(base, i.a)
			goto call
		case opTailCall:
			x, y = reg(base, i.a), reg(base, -valueSize)
			if x.P == nil || x.P.Kind != value.KClosure || y.N&marked != 0 || fuel < 0 {
				goto out
			}
			c := (*closure)(unsafe.Pointer(x.P))
			if c.params != i.b || uintptr(base)+uintptr(c.frame) >= m.limit() {
				goto out
			}
			set(y, x.P, y.N)
			for r := int32(0); r < i.b*valueSize; r += valueSize {
				x = reg(base, i.a+valueSize+r)
				set(reg(base, r), x.P, x.N)
			}
			i = c.code
			fuel--
			continue
		case opReturn:
			x, y = reg(base, i.a), reg(base, -valueSize)
			if v = y.N; v&marked != 0 {
				goto out
			}
			set(y, x.P, x.N)
			base = unsafe.Add(base, -int(v>>32))
			i = closureAt(base).code.plus(int32(v))
			continue

		case opAdd:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = x.N + y.N*i.k // k is 1, -1 or a stride
		case opAddK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N + i.k
		case opMul:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = x.N * y.N
		case opMulK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N * i.k
		case opAnd:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = x.N & y.N
		case opAndK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N & i.k
		case opOr:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = x.N | y.N
		case opOrK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N | i.k
		case opXor:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = x.N ^ y.N
		case opXorK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N ^ i.k
		case opShl:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = x.N << (y.N & 63)
		case opShlK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N << (i.k & 63)
		case opShr:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			if v = x.N >> (y.N & 63); i.sign != 0 {
				v = uint64(int64(x.N) >> (y.N & 63))
			}
		case opShrK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			if v = x.N >> (i.k & 63); i.sign != 0 {
				v = uint64(int64(x.N) >> (i.k & 63))
			}
		case opDiv, opMod:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = i.wrap(y.N)
			goto divide
		case opDivK, opModK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = i.k
			goto divide

		case opLess:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = bit(i.key(x.N) < i.key(y.N))
			goto truth
		case opLessK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = bit(i.key(x.N) < i.k)
			goto truth
		case opGreater:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = bit(i.key(x.N) > i.key(y.N))
			goto truth
		case opGreaterK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = bit(i.key(x.N) > i.k)
			goto truth
		case opEqual:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = bit((x.N^y.N)&i.mask == 0)
			goto truth
		case opEqualK:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = bit(i.key(x.N) == i.k)
			goto truth
		case opJumpLess:
			if x, y = reg(base, i.a), reg(base, i.b); x.P != i.ta || y.P != i.tb {
				goto out
			}
			if (i.key(x.N) < i.key(y.N)) == i.flag {
				goto jump
			}
			goto next
		case opJumpLessK:
			if x = reg(base, i.a); x.P != i.ta {
				goto out
			}
			if (i.key(x.N) < i.k) == i.flag {
				goto jump
			}
			goto next
		case opJumpGreater:
			if x, y = reg(base, i.a), reg(base, i.b); x.P != i.ta || y.P != i.tb {
				goto out
			}
			if (i.key(x.N) > i.key(y.N)) == i.flag {
				goto jump
			}
			goto next
		case opJumpGreaterK:
			if x = reg(base, i.a); x.P != i.ta {
				goto out
			}
			if (i.key(x.N) > i.k) == i.flag {
				goto jump
			}
			goto next
		case opJumpEqual:
			if x, y = reg(base, i.a), reg(base, i.b); x.P != i.ta || y.P != i.tb {
				goto out
			}
			if ((x.N^y.N)&i.mask == 0) == i.flag {
				goto jump
			}
			goto next
		case opJumpEqualK:
			if x = reg(base, i.a); x.P != i.ta {
				goto out
			}
			if (i.key(x.N) == i.k) == i.flag {
				goto jump
			}
			goto next

		case opAddFloat, opSubFloat, opMulFloat, opDivFloat:
			if x, v = reg(base, i.b), i.k; x.P != i.ta {
				goto out
			}
			if i.tb != nil {
				if y = reg(base, i.c); y.P != i.tb {
					goto out
				}
				v = y.N
			}
			switch f, g := math.Float64frombits(x.N), math.Float64frombits(v); i.op {
			case opAddFloat:
				v = math.Float64bits(f + g)
			case opSubFloat:
				v = math.Float64bits(f - g)
			case opMulFloat:
				v = math.Float64bits(f * g)
			default:
				v = math.Float64bits(f / g)
			}

		case opOffset:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N + i.k
		case opLoadFlat:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N + i.k
			goto flat
		case opLoadPaged:
			if x = reg(base, i.b); x.P != i.ta {
				goto out
			}
			v = x.N + i.k
			goto paged
		case opIndexFlat:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = x.N + y.N*i.k
			goto flat
		case opIndexPaged:
			if x, y = reg(base, i.b), reg(base, i.c); x.P != i.ta || y.P != i.tb {
				goto out
			}
			v = x.N + y.N*i.k
			goto paged

		case opListGet, opListSet:
			x, y = reg(base, i.b), reg(base, i.c)
			if y.P != i.tb || x.P == nil || x.P.Kind != value.KList && x.P.Kind != value.KVector {
				goto out
			}
			items := x.List().Items
			if y.N >= uint64(len(items)) {
				goto out
			}
			if x, y = reg(base, i.a), &items[y.N]; i.op == opListSet {
				x, y = y, x
			}
			set(x, y.P, y.N)
			goto next
		case opTableGet, opTableSet:
			x, y = reg(base, i.b), reg(base, i.c)
			if x.P == nil || x.P.Kind != value.KTable || x.Table().View != nil || y.P == nil {
				goto out
			}
			t := x.Table()
			found, absent := t.Probe(*y)
			switch {
			case found != nil:
			case !absent || y.P != i.tb || t.Private != nil:
				goto out
			case i.op == opTableSet && !t.Full():
				found = t.Claim(*y)
			case i.op == opTableGet && t.Default.P == nil:
				set(reg(base, i.a), nil, 0)
				goto next
			default:
				goto out
			}
			if x, y = reg(base, i.a), found; i.op == opTableSet {
				x, y = y, x
			}
			set(x, y.P, y.N)
			goto next
		case opStringGet:
			x, y = reg(base, i.b), reg(base, i.c)
			if y.P != i.tb || x.P == nil || x.P.Kind != value.KString || y.N >= uint64(len(x.Str().Bytes)) {
				goto out
			}
			set(reg(base, i.a), i.tr, uint64(x.Str().Bytes[y.N]))
			goto next
		default:
			goto out
		}
	result:
		v, shape = i.wrap(v), i.tr
		set(reg(base, i.a), shape, v)
		if i = i.plus(instrSize); !i.chained || i.ta != shape {
			continue
		}
		// The commonest sequels take the result from v. That saves a dispatch and
		// a trip through memory, which together are half the cost of arithmetic.
		switch i.op {
		case opAdd:
			if y = reg(base, i.c); y.P == i.tb {
				v += y.N * i.k
				goto result
			}
		case opAddK:
			v += i.k
			goto result
		case opAndK:
			v &= i.k
			goto result
		case opJumpLess:
			if y = reg(base, i.b); y.P == i.tb && (i.key(v) < i.key(y.N)) == i.flag {
				goto jump
			}
		case opJumpLessK:
			if (i.key(v) < i.k) == i.flag {
				goto jump
			}
		}
		continue

	next:
		i = i.plus(instrSize)
		continue

	jump:
		if i, fuel = i.plus(i.c), fuel-1; fuel < 0 {
			goto out
		}
		continue

	truth:
		set(reg(base, i.a), i.tr, v^bit(!i.flag))
		goto next

	call:
		{
			if x.P == nil || x.P.Kind != value.KClosure || fuel < 0 {
				goto out
			}
			c := (*closure)(unsafe.Pointer(x.P))
			if c.params != i.b || uintptr(base)+uintptr(i.a+valueSize+c.frame) >= m.limit() {
				goto out
			}
			set(reg(base, i.a), x.P, i.k)
			base, i = unsafe.Add(base, i.a+valueSize), c.code
			fuel--
			continue
		}

	divide:
		switch n := i.wrap(x.N); {
		case v == 0:
			goto out
		case i.op <= opDivK && i.sign != 0:
			v = uint64(int64(n) / int64(v))
		case i.op <= opDivK:
			v = n / v
		case i.sign != 0:
			v = uint64(int64(n) % int64(v))
		default:
			v = n % v
		}
		goto result

	flat:
		{
			mem := x.Shape().Dom.Space.Flat
			if v -= mem.Base; v >= uint64(len(mem.Data)) || v+8 > uint64(len(mem.Data)) {
				goto out
			}
			v = *(*uint64)(unsafe.Pointer(&mem.Data[v]))
			goto result
		}

	paged:
		{
			slots := x.Shape().Dom.Space.Cache.Slots
			s := &slots[v/target.PageSize&uint64(len(slots)-1)]
			if s.Addr != (v+uint64(i.size)-1)|(target.PageSize-1) || s.Addr != v|(target.PageSize-1) {
				goto out
			}
			v = *(*uint64)(unsafe.Pointer(&s.Page[v%target.PageSize]))
			goto result
		}
	}
out:
	m.base = int(uintptr(base)-uintptr(unsafe.Pointer(unsafe.SliceData(m.stack)))) / int(valueSize)
	m.ip, m.fuel = i, fuel
}

// limit returns the address of the stack's last slot.
func (m *Interp) limit() uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(m.stack))) + uintptr(len(m.stack)-1)*uintptr(valueSize)
}

// plainTruth reports whether N decides a value's truth. It does not for -0.0, nor for an aggregate, which may be a smart pointer.
func plainTruth(x *Value) bool {
	if x.N<<1 != 0 {
		return x.P.Kind != value.KAggregate
	}
	return x.N == 0 && (x.P == nil || x.P.Kind == value.KCvalue)
}
