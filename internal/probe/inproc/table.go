package inproc

import (
	"math/bits"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// A table is an associative array in the shared memory. It has no lock, since a thread may be stopped or killed at any instruction.
//
// Each bucket is a word: a version in its upper half, and the number of its first row in the lower. A row is the number of the next, a
// packed key and a value, and never changes while it is in a chain. So a reader is right if the bucket is the same afterwards, and a
// writer makes a new start for the chain, out of copies, and swaps that in. The same code runs in a target and, evaluated, in the tracer.
type table struct {
	*tracing.Var
	at         int64 // in the shared memory
	bucketBits int64
	keySize    int64
}

// The words at the start of a table. The list of free rows is kept as a chain is.
const (
	tableCount = 8 * iota
	tableFree
	tableMade
	tableHeader = 64

	spareRows = 4096 // for the copies that threads are making
)

func newTable(v *tracing.Var, at int64) *table {
	t := &table{Var: v, at: at, bucketBits: int64(bits.Len64(uint64(v.Capacity)))}
	for _, k := range v.Keys {
		t.keySize += k.Size
	}
	return t
}

func (t *table) rowSize() int64 { return 8 + t.keySize + t.Size }
func (t *table) rowsAt() int64  { return tableHeader + 8<<t.bucketBits }
func (t *table) maxRows() int64 { return t.Capacity + spareRows }

func (t *table) size() int64 { return (t.rowsAt() + (t.maxRows()+1)*t.rowSize() + 63) &^ 63 }

// An access is the code's way to a table and to one key of it. Its expressions are cheap, and have no effects.
type access struct {
	*table
	base        expr // the table's address
	key, length expr
	value       expr // the address of the value that is read or written
}

// A search is the locals that say where a key is.
type search struct {
	bucket          expr
	head, found     *ir.Local // the bucket's word, and the row or 0
	before, current *ir.Local // how many rows come before it; and one for any use
}

func (a access) row(n expr) expr     { return plus(n.By(ctype.Mul, a.rowSize()), a.base).Plus(a.rowsAt()) }
func (a access) next(n expr) expr    { return a.row(n).At(8) }
func (a access) valueOf(n expr) expr { return a.row(n).Plus(8 + a.keySize) }

func first(head expr) expr { return ir.Wrapped(head, 4, false) }

// succeeding returns the word that follows head, with another first row.
func succeeding(head, row expr) expr {
	return calc(head.By(ctype.Shr, 32).Plus(1).By(ctype.Shl, 32), ctype.Or, row)
}

// searching repeats a search, and then a body, until that leaves.
func (a access) searching(body func(s search, leave expr) expr) expr {
	s := search{head: new(ir.Local), found: new(ir.Local), before: new(ir.Local), current: new(ir.Local)}
	index := hashWords(a.key, a.length).By(ctype.Shr, 64-a.bucketBits)
	return with(plus(index.By(ctype.Shl, 3), a.base).Plus(tableHeader), func(bucket expr) expr {
		s.bucket = bucket
		walk := loop(func(leave expr) expr {
			row := s.found.Get()
			return do(not(row).And(leave), not(s.unchanged()).And(leave), sameWords(a.row(row).Plus(8), a.key, a.length).And(leave),
				s.found.Set(a.next(row)), advance(s.before, 1))
		})
		rounds := loop(func(leave expr) expr {
			return do(s.head.Set(bucket.At(8)), s.found.Set(first(s.head.Get())), s.before.Set(zero), walk, body(s, leave))
		})
		return s.head.Let(zero, s.found.Let(zero, s.current.Let(zero, s.before.Let(zero, rounds))))
	})
}

func (s search) unchanged() expr { return equal(s.bucket.At(8), s.head.Get()) }

// read copies the value of the row that has been found, or zeros.
func (a access) read(s search, to expr) expr {
	return choose(s.found.Get(), copyWords(to, a.valueOf(s.found.Get()), num(a.Size)), zeroWords(to, num(a.Size)))
}

// get reads the key's value. It sets the word at present to whether there is a row.
func (a access) get(present expr) expr {
	return trusted(a.searching(func(s search, leave expr) expr {
		return do(a.read(s, a.value), poke(present, 8, s.found.Get().By(ctype.Ne, 0)), s.unchanged().And(leave))
	}))
}

// put stores the value, and sets the word at full to whether there was no room.
func (a access) put(full expr) expr {
	return a.change(full, a.vacant(), func(search) expr { return nil })
}

// remove takes the key's row out.
func (a access) remove(full expr) expr {
	return a.change(full, num(1), func(search) expr { return nil })
}

// add adds to the key's value, and leaves what that was at old.
func (a access) add(full, by, old expr) expr {
	return a.change(full, a.vacant(), func(s search) expr { return do(a.read(s, old), poke(a.value, 8, plus(old.At(8), by))) })
}

// vacant is true if storing the value removes its row.
func (a access) vacant() expr {
	switch {
	case a.Keeps:
		return zero
	case a.Kind <= tracing.String:
		return not(a.value.At(8))
	}
	return variable(zero, func(all *ir.Local) expr {
		gather := func(i expr) expr { return all.Set(calc(all.Get(), ctype.Or, offsetBy(a.value, i).At(8))) }
		return do(eachWord(num(a.Size), gather), not(all.Get()))
	})
}

// change replaces the key's row, or if removes is true takes it out. Prepare runs after each search.
func (a access) change(full, removes expr, prepare func(search) expr) expr {
	count := a.base.Plus(tableCount)
	return trusted(do(poke(full, 8, zero), a.searching(func(s search, done expr) expr {
		absent := not(s.found.Get())
		uncount := when(absent, fetchAdd(count, num(-1)))
		giveUp := do(uncount, poke(full, 8, num(1)), done)
		return block(func(again expr) expr {
			chain, made := new(ir.Local), new(ir.Local)
			return chain.Let(ir.If(absent, first(s.head.Get()), a.next(s.found.Get())), made.Let(zero, do(
				prepare(s),
				not(s.unchanged()).And(again),
				when(absent, do(
					removes.And(done),
					s.before.Set(zero),
					ir.Calc(ctype.Ge, true, fetchAdd(count, num(1)), num(a.Capacity)).And(giveUp))),
				a.rebuild(s, chain, made, removes, giveUp),
				when(not(compareAndSwap(s.bucket, s.head.Get(), succeeding(s.head.Get(), chain.Get()))), do(a.free(chain, made), uncount, again)),
				absent.And(done),
				when(removes, fetchAdd(count, num(-1))),
				chain.Set(first(s.head.Get())),
				made.Set(s.before.Get().Plus(1)),
				a.free(chain, made),
				done)))
		})
	})))
}

// rebuild puts in front of a chain copies of the rows before the key's, and then the key's new one. Made counts them.
func (a access) rebuild(s search, chain, made *ir.Local, removes, giveUp expr) expr {
	wanted := plus(s.before.Get(), not(removes))
	return do(s.current.Set(first(s.head.Get())), while(calc(made.Get(), ctype.Lt, wanted), with(a.allocate(), func(n expr) expr {
		return do(
			when(not(n), do(a.free(chain, made), giveUp)),
			with(a.row(n), func(row expr) expr {
				copied := do(copyWords(row, a.row(s.current.Get()), num(a.rowSize())), s.current.Set(row.At(8)))
				fresh := do(copyWords(row.Plus(8), a.key, a.length), copyWords(row.Plus(8+a.keySize), a.value, num(a.Size)))
				return do(choose(calc(made.Get(), ctype.Lt, s.before.Get()), copied, fresh), poke(row, 8, chain.Get()))
			}),
			chain.Set(n), advance(made, 1))
	})))
}

// allocate gives a row that is free, or 0.
func (a access) allocate() expr {
	return variable(zero, func(n *ir.Local) expr {
		take := with(a.base.Plus(tableFree), func(list expr) expr {
			return loop(func(leave expr) expr {
				return with(list.At(8), func(head expr) expr {
					return do(n.Set(first(head)), not(n.Get()).And(leave), compareAndSwap(list, head, succeeding(head, a.next(n.Get()))).And(leave))
				})
			})
		})
		fresh := do(n.Set(fetchAdd(a.base.Plus(tableMade), num(1)).Plus(1)), when(n.Get().By(ctype.Gt, a.maxRows()), n.Set(zero)))
		return do(take, when(not(n.Get()), fresh), n.Get())
	})
}

// free gives back so many rows from the start of a chain, and uses up both locals.
func (a access) free(chain, count *ir.Local) expr {
	return while(count.Get(), with(chain.Get(), func(n expr) expr {
		push := with(a.base.Plus(tableFree), func(list expr) expr {
			return loop(func(leave expr) expr {
				return with(list.At(8), func(head expr) expr {
					return do(poke(a.row(n), 8, first(head)), compareAndSwap(list, head, succeeding(head, n)).And(leave))
				})
			})
		})
		return do(chain.Set(a.next(n)), push, advance(count, -1))
	}))
}
