package generated

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/whole"
)

// methods is what method-ID files say. Each compiler counts by itself, so an ID can have several.
type methods map[uint32][]*method

type method struct {
	name    string
	offset  uint64 // of its marker, in the published form
	inlined []inlined
}

type inlined struct {
	name   string
	offset uint64 // from the start of the method's code
}

// A row is a line of a method-ID file.
type row struct {
	line              int
	id, name          string
	offset            uint64
	published, inside bool
}

func parseRow(f []string) (r row) {
	if f[len(f)-1] == "(inlined)" {
		f = f[:len(f)-1]
	}
	n := len(f)
	if n > 2 {
		offset, err := number(f[1], 10)
		if r.offset, r.published = offset, err == nil; r.published {
			r.id, r.name = f[0], strings.Join(f[2:], " ")
			return r
		}
	}
	if n > 3 {
		inHex, badHex := hex(f[n-2])
		if inDecimal, err := number(f[n-1], 10); badHex == nil && err == nil && inHex == inDecimal {
			r.offset, r.inside, f = inHex, true, f[:n-2]
		}
	}
	if len(f) > 1 {
		r.id = f[0]
		r.name, _, _ = strings.Cut(strings.Join(f[1:], " "), ";")
	}
	return r
}

func number(s string, base int) (uint64, error) {
	if strings.HasPrefix(strings.ToLower(s), "0x") {
		return hex(s)
	}
	return strconv.ParseUint(s, base, 64)
}

// Check says what is wrong with the method-ID files. Unless they are final, they need not have been written yet.
func (f Files) Check(final bool) error {
	_, err := f.load(final)
	return err
}

func (f Files) load(final bool) (methods, error) {
	m := methods{}
	for _, path := range f.Methods {
		text, err := whole.ReadFile(path, whole.MaxInput)
		if !final && (errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0) {
			continue
		} else if err == nil {
			err = m.add(path, string(text))
		}
		if err != nil {
			return m, err
		}
	}
	return m, nil
}

func (c *Code) readMethods() {
	var stamp strings.Builder
	for _, path := range c.Methods {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprint(&stamp, info.Size(), info.ModTime())
		}
		stamp.WriteByte(0)
	}
	if stamp.String() != c.stamp {
		var err error
		c.stamp = stamp.String()
		if c.methods, err = c.load(true); err != nil && c.Warn != nil {
			c.Warn(err.Error())
		}
	}
}

func (m methods) add(path, text string) error {
	var rows []row
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(text), "\n") {
		if f := strings.Fields(line); len(f) > 0 && f[0][0] != '#' {
			rows = append(rows, parseRow(f))
			rows[len(rows)-1].line = i + 1
		}
	}
	if rows == nil {
		return fmt.Errorf("%s lists no methods", path)
	}
	// Maxine writes IDs in hexadecimal, and once did in decimal, when they take nine digits.
	base := 16
	if slices.ContainsFunc(rows, func(r row) bool { return r.published || len(r.id) > 8 }) &&
		!slices.ContainsFunc(rows, func(r row) bool { _, err := number(r.id, 10); return err != nil }) {
		base = 10
	}
	own := map[uint32]*method{}
	for _, r := range rows {
		wide, err := number(r.id, base)
		id := uint32(wide)
		if err != nil || r.name == "" || uint64(id) != wide {
			return fmt.Errorf("%s:%d: expected ID NAME, ID OFFSET NAME or ID CALLEE HEXOFFSET OFFSET, with an ID of 32 bits", path, r.line)
		}
		parent := own[id]
		if parent == nil || !r.inside && !r.published && parent.name != "" && parent.name != r.name {
			parent = &method{}
			own[id], m[id] = parent, append(m[id], parent)
		}
		if r.inside || r.published && parent.name != "" {
			parent.inlined = append(parent.inlined, inlined{r.name, r.offset})
		} else {
			parent.name, parent.offset = r.name, r.offset
		}
	}
	return nil
}
