package dwarf

import (
	"bytes"
	"slices"
)

// Optimised reports whether a function is known to have been through an optimiser.
func (e Entry) Optimised() bool {
	return e.Valid() && (e.Unit.optimisedByGCC() || e.Unit.byLLVM() && e.describesCalls() || e.MarksStatements())
}

// MarksStatements reports whether a function's rows with Stmt set are where the statements of the source begin, in each
// copy of them. gcc writes such rows when it optimises: they take no room, and so share their address with an instruction's row.
func (e Entry) MarksStatements() bool {
	if !e.Valid() || e.Unit.byLLVM() {
		return false
	}
	rows := e.Rows()
	for i := 1; i < len(rows); i++ {
		if rows[i-1].Addr == rows[i].Addr && rows[i-1].Stmt && !rows[i].Stmt {
			return true
		}
	}
	return false
}

// Rows returns those of the line table that start in a function.
func (e Entry) Rows() (rows []Row) {
	for _, r := range e.Ranges() {
		for _, row := range e.Unit.Lines().From(r.Low) {
			if row.Addr >= r.High {
				break
			}
			if !row.End {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// InlinedCalls yields the calls that are inlined in a function, or in such a call, at any depth.
func (e Entry) InlinedCalls(yield func(Entry) bool) {
	for c := range e.descendants {
		if c.Tag() == TagInlined && !yield(c) {
			return
		}
	}
}

// Advances reports whether a variable of these scopes is described as one computed value at
// an address and as another at a second. So is the counter of a loop that has been unrolled. Those declared on one line are left out.
func (p Path) Advances(from, to uint64, butLine int32) bool {
	const stackValue = 0x9f
	computed := func(x Expr) bool { return bytes.HasSuffix(x.Code, []byte{stackValue}) }
	return slices.ContainsFunc(p, func(scope Entry) bool {
		for v := range scope.Children() {
			before, after := v.Attr(AttrLocation).ExprAt(from, false), v.Attr(AttrLocation).ExprAt(to, false)
			changes := before.Code != nil && computed(after) && !bytes.Equal(before.Code, after.Code)
			if changes && !entryValue(after) && int32(v.Inherited(AttrDeclLine).N) != butLine {
				return true
			}
		}
		return false
	})
}

// entryValue reports whether an expression stands for what a parameter was at the call.
func entryValue(x Expr) bool {
	const standard, gnu = 0xa3, 0xf3
	return x.Code[0] == standard || x.Code[0] == gnu
}
