package patch

import (
	"encoding/binary"

	x "github.com/cqct/cqct/internal/code/amd64"
	"github.com/cqct/cqct/internal/code/gen"
	"github.com/cqct/cqct/internal/code/ir"
)

// A gate's table of callers is buckets, each the address of a list of cells. A cell is a count, a return address and the next cell.
const (
	buckets   = 32
	TableSize = 8 * buckets
	CellSize  = 24

	cellBack, cellNext = 8, 16
)

// Bucket returns the address of the bucket for a return address.
func Bucket(table, back uint64) uint64 { return table + 8*((back^back>>5)%buckets) }

// Cell returns a cell with a count of 0.
func Cell(back, next uint64) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(make([]byte, 8), back), next)
}

// tally emits the counting of a call in its caller's cell.
func (g *Gate) tally(w *gen.Generator, trap x.Label) (counted x.Label) {
	const stackPointer = 7
	a := w.Asm
	w.Use(x.RCX, x.RDX)
	w.Value(ir.Reg(stackPointer).At(8))
	a.Mov(x.ECX, x.EAX) // as in Bucket
	a.Shr(x.ECX, x.Imm(5))
	a.Xor(x.ECX, x.EAX)
	a.And(x.ECX, x.Imm(buckets-1))
	a.Movabs(x.RDX, g.Callers-cellNext) // so that the bucket stands for a cell's link
	a.Lea(x.RDX, x.Indexed(x.RDX, x.RCX, 8, 0))
	next := a.Here()
	a.Mov(x.RDX, x.At(x.RDX, cellNext))
	a.Test(x.RDX, x.RDX)
	a.Jcc(x.Zero, trap)
	a.Cmp(x.RAX, x.At(x.RDX, cellBack))
	a.Jcc(x.NotEqual, next)
	return g.increment(w, nil)
}
