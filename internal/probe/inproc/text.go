package inproc

import (
	"encoding/binary"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// text returns the code that leaves a string at an offset in the frame, which none of its parts use.
func (l *lowering) text(e expr, at int64) expr {
	defer l.release(l.top)
	if !e.String { // it leaves, or faults
		return do(l.number(e), set(at, zero))
	}
	switch e.Op {
	case ir.Const:
		return l.literal(e.Text, at)
	case ir.Cond:
		return choose(l.number(e.Args[0]), l.text(e.Args[1], at), l.text(e.Args[2], at))
	case ir.Try:
		return &ir.Expr{Op: ir.Try, Args: []expr{l.text(e.Args[0], at), l.text(e.Args[1], at)}}
	case ir.Seq:
		var code []expr
		last := len(e.Args) - 1
		for _, arg := range e.Args[:last] {
			code = append(code, l.number(arg))
		}
		return do(append(code, l.text(e.Args[last], at))...)
	case tracing.Load, tracing.Store, tracing.Statistic:
		return l.variable(e, at)
	case tracing.StringAt:
		return l.stringAt(e, at)
	case tracing.Join:
		second := l.stringRoom()
		return do(l.text(e.Args[0], at), l.text(e.Args[1], second), with(length(slot(at)), func(n expr) expr {
			return l.copyString(plus(slot(at), n), slot(second), calc(num(l.strsize), ctype.Sub, n))
		}))
	case tracing.Ask:
		return l.askText(e, at)
	}
	refuse("operation %d gives a string", e.Op)
	return nil
}

func (l *lowering) literal(text string, at int64) expr {
	data := padded(text[:min(int64(len(text)), l.Program.StringSize()-1)])
	var code []expr
	for offset := 0; offset < len(data); offset += 8 {
		code = append(code, set(at+int64(offset), ir.Bits(binary.LittleEndian.Uint64(data[offset:]))))
	}
	return do(code...)
}

// padded returns a string as a frame has it.
func padded(text string) []byte {
	return append([]byte(text), make([]byte, 8-len(text)%8)...)
}

// copyBytes copies a string of at most so many bytes, and ends it with a word of zeros.
func copyBytes(to, from, most expr) expr {
	return with(to, func(to expr) expr {
		return with(from, func(from expr) expr {
			return with(most, func(most expr) expr {
				return variable(zero, func(i *ir.Local) expr {
					round := func(leave expr) expr {
						return do(equal(i.Get(), most).And(leave), with(plus(from, i.Get()).At(1), func(c expr) expr {
							return do(not(c).And(leave), poke(plus(to, i.Get()), 1, c), advance(i, 1))
						}))
					}
					return do(loop(round), poke(plus(to, i.Get()), 8, zero))
				})
			})
		})
	})
}

// copyString is copyBytes within memory of ours.
func (l *lowering) copyString(to, from, most expr) expr { return trusted(copyBytes(to, from, most)) }

func length(address expr) expr { return trusted(ir.Strlen(ir.CString{Address: address})) }

// paddedSize gives the size of the words that a string in the frame takes. Only the last of those ends in a zero.
func paddedSize(at int64) expr {
	return trusted(variable(num(8), func(n *ir.Local) expr {
		return do(while(plus(frame, n.Get()).Plus(at-1).At(1), advance(n, 8)), n.Get())
	}))
}

func (l *lowering) stringAt(e expr, at int64) expr {
	var code []expr
	address, most := l.kept(e.Args[0], &code), l.kept(e.Args[1], &code)
	read := with(l.resolve(e, address, num(1), true), func(from expr) expr {
		return guarded(e, copyBytes(slot(at), from, least(most, num(l.strsize))), address)
	})
	return do(append(code, choose(most, read, set(at, zero)))...)
}

// ofStrings returns the code for a number that comes from strings.
func (l *lowering) ofStrings(e expr) expr {
	a := l.stringRoom()
	code := l.text(e.Args[0], a)
	switch e.Op {
	case tracing.Length:
		return do(code, length(slot(a)))
	case tracing.Match:
		return do(code, l.request(e, "a regular expression", num(a), zero))
	}
	b := l.stringRoom()
	return do(code, l.text(e.Args[1], b), trusted(ir.Strncmp(ir.CString{Address: slot(a)}, ir.CString{Address: slot(b)}, nil)))
}
