package dwarf

import (
	"cmp"
	"slices"
	"sort"
)

// A LineTable maps a unit's addresses to source lines.
type LineTable struct {
	// Files is indexed by the numbers that rows and entries use.
	Files []string

	unit    *Unit
	header  lineHeader
	program Reader
	rows    []Row
}

// A Row says that the code from Addr up to the next row belongs to a line.
type Row struct {
	Addr       uint64
	File, Line int32
	Column     int32

	Stmt        bool // a good place for a breakpoint
	PrologueEnd bool
	Continues   bool // it only tells apart the blocks of the line that the row before has begun
	End         bool // past the last instruction of a run of code
}

type lineHeader struct {
	encoding
	step, lineBase, lineRange int
	stmt                      bool
	operands                  []byte // how many each standard opcode takes
}

// Lines returns the unit's line table, which is empty if it has none.
func (u *Unit) Lines() *LineTable {
	if u.lines == nil {
		u.lines = &LineTable{unit: u}
		if v := u.stub().Attr(AttrStmtList); v.Present() {
			u.lines.readHeader(v.unit.source.sized(secLine, v.N))
		}
	}
	return u.lines
}

// File returns the path of file number n, or "".
func (t *LineTable) File(n int32) string {
	if n < 0 || int(n) >= len(t.Files) {
		return ""
	}
	return t.Files[n]
}

// FileOf returns the path that an attribute such as DW_AT_call_file names, or "".
func (v Value) FileOf() string {
	if !v.Present() {
		return ""
	}
	return v.unit.Lines().File(int32(v.N))
}

func (t *LineTable) readHeader(r Reader) {
	h := &t.header
	var end int
	end, h.offsetSize = r.Length()
	r.Data = r.Data[:end]
	if h.version, h.addrSize = int(r.Uint(2)), t.unit.addrSize; h.version >= 5 {
		r.Uint(2)
	}
	start := r.Uint(h.offsetSize)
	start += uint64(r.Pos)
	if h.step = int(r.Byte()); h.version >= 4 {
		r.Byte()
	}
	h.stmt, h.lineBase, h.lineRange = r.Byte() != 0, int(r.Int(1)), int(r.Byte())
	h.operands = r.Bytes(uint64(r.Byte() - 1))
	home := t.unit.Dir()
	if h.version >= 5 {
		t.Files = t.readPaths(&r, t.readPaths(&r, []string{home}))
	} else {
		dirs := []string{home}
		for dir := r.String(); dir != ""; dir = r.String() {
			dirs = append(dirs, joinPath(home, dir))
		}
		t.Files = []string{""}
		for name := r.String(); name != ""; name = r.String() {
			t.Files = append(t.Files, joinPath(dirs[min(r.ULEB(), uint64(len(dirs)-1))], name))
			r.ULEB()
			r.ULEB()
		}
	}
	if r.Bad || h.lineRange == 0 {
		t.unit.data.damaged("the line table of %s has a bad header", t.unit.Name())
		return
	}
	r.Pos = int(start)
	t.program = r
}

// readPaths reads a table of directories or files in the form of DWARF 5.
func (t *LineTable) readPaths(r *Reader, dirs []string) (paths []string) {
	const contentPath, contentDir = 1, 2
	format := make([]spec, r.Byte())
	for i := range format {
		format[i] = spec{attr: Attr(r.ULEB()), form: form(r.ULEB())}
	}
	for range min(r.ULEB(), uint64(len(r.Data))) {
		var name, dir string
		if len(dirs) > 0 {
			dir = dirs[0]
		}
		for _, s := range format {
			if v := cmp.Or(t.unit.skeleton, t.unit).read(r, t.header.encoding, s.form, 0); s.attr == contentPath {
				name = v.String()
			} else if s.attr == contentDir && v.N < uint64(len(dirs)) {
				dir = dirs[v.N]
			}
		}
		if r.Bad {
			break
		}
		if name == dir { // the first directory is the unit's own
			dir = ""
		}
		paths = append(paths, joinPath(dir, name))
	}
	return paths
}

// Rows returns the table in order of address.
func (t *LineTable) Rows() []Row {
	if t.program.More() {
		var runs [][]Row
		for t.program.More() {
			if run := t.sequence(); len(run) > 1 && t.unit.data.File.IsCode(run[0].Addr) {
				runs = append(runs, run)
			}
		}
		slices.SortStableFunc(runs, func(a, b []Row) int { return cmp.Compare(a[0].Addr, b[0].Addr) })
		t.rows = slices.Concat(runs...)
	}
	return t.rows
}

// sequence runs the line program to the end of one run of code.
func (t *LineTable) sequence() (rows []Row) {
	const extended, emit, advancePC, advanceLine, setFile, setColumn, negateStmt, constAddPC, fixedAdvancePC, prologueEnd = 0, 1, 2, 3, 4, 5, 6, 8, 9, 10
	const endSequence, setAddress, setDiscriminator = 1, 2, 4
	var discriminated, pending bool // for the line so far, and for the next row
	r, h := &t.program, &t.header
	row, special := Row{File: 1, Line: 1, Stmt: h.stmt}, len(h.operands)+1
	for r.More() {
		switch op := int(r.Byte()); {
		case op >= special:
			row.Addr += uint64((op - special) / h.lineRange * h.step)
			row.Line += int32(h.lineBase + (op-special)%h.lineRange)
			fallthrough
		case op == emit:
			same := len(rows) > 0 && rows[len(rows)-1].Line == row.Line && rows[len(rows)-1].File == row.File
			discriminated, pending = pending || discriminated && same, false
			row.Continues = same && discriminated && !rows[len(rows)-1].begins(row.Addr)
			rows, row.PrologueEnd = append(rows, row), false
		case op == extended:
			body := Reader{Data: r.Bytes(r.ULEB()), Big: r.Big}
			if op := body.Byte(); op == endSequence {
				row.End = true
				return append(rows, row)
			} else if op == setAddress {
				row.Addr = body.Uint(len(body.Data) - 1)
			} else if op == setDiscriminator {
				pending = body.ULEB() != 0
			}
		case op == advancePC:
			row.Addr += r.ULEB() * uint64(h.step)
		case op == advanceLine:
			row.Line += int32(r.SLEB())
		case op == setFile:
			row.File = int32(r.ULEB())
		case op == setColumn:
			row.Column = int32(r.ULEB())
		case op == negateStmt:
			row.Stmt = !row.Stmt
		case op == constAddPC:
			row.Addr += uint64((255 - special) / h.lineRange * h.step)
		case op == fixedAdvancePC:
			row.Addr += r.Uint(2)
		case op == prologueEnd:
			row.PrologueEnd = true
		default:
			for range h.operands[op-1] {
				r.ULEB()
			}
		}
	}
	return nil
}

// From returns the rows from the first at or after pc on.
func (t *LineTable) From(pc uint64) []Row {
	rows := t.Rows()
	return rows[sort.Search(len(rows), func(i int) bool { return rows[i].Addr > pc || rows[i].Addr == pc && !rows[i].End }):]
}

// last returns the index of the last row at or before pc, if that covers it.
func (t *LineTable) last(pc uint64) (int, bool) {
	rows := t.Rows()
	i := sort.Search(len(rows), func(i int) bool { return rows[i].Addr > pc }) - 1
	return i, i >= 0 && !rows[i].End
}

// Of returns the row that the instruction at pc came from, as addr2line does. Earlier rows at its address only mark where statements begin.
func (t *LineTable) Of(pc uint64) (Row, bool) {
	if i, ok := t.last(pc); ok {
		return t.Rows()[i], true
	}
	return Row{}, false
}

// At returns the row that a thread at pc has got to, as gdb does. Of several at one address, that is the last statement.
func (t *LineTable) At(pc uint64) (Row, bool) {
	i, ok := t.last(pc)
	if !ok {
		return Row{}, false
	}
	rows := t.Rows()
	for j := i; j >= 0 && rows[j].Addr == rows[i].Addr && !rows[j].End; j-- {
		if rows[j].Stmt {
			return rows[j], true
		}
	}
	return rows[i], true
}

// begins reports whether the row starts its line at an address. Another row of that line there then starts it too.
func (r Row) begins(addr uint64) bool { return r.Addr == addr && r.Stmt && !r.Continues }

// StatementRows returns the rows of the unit's line table, and one for the start of each inlined call.
// LLVM gives a line no row of its own before such a call, and none at all if the call is all that it holds.
func (u *Unit) StatementRows() []Row {
	rows := u.Lines().Rows()
	if !u.byLLVM() {
		return rows
	}
	rows = slices.Clone(rows)
	for c := range u.Root().descendants {
		if c.Tag() != TagInlined {
			continue
		}
		if pc, ok := c.EntryPC(); ok {
			rows = append(rows, Row{Addr: pc, File: int32(c.Attr(AttrCallFile).N), Line: int32(c.Attr(AttrCallLine).N), Stmt: true})
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(a.Addr, b.Addr) })
	return rows
}
