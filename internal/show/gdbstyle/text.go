package gdbstyle

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

func quoteChar(c byte) string {
	switch c {
	case '\'':
		return `'\''`
	case '"':
		return `'"'`
	}
	quoted := show.Quote(string([]byte{c}))
	return "'" + quoted[1:len(quoted)-1] + "'"
}

// quote prints text, with each long run of one character apart. More says that the text was cut.
func (p *Printer) quote(text []byte, more bool) string {
	var parts []string
	start, i := 0, 0
	flush := func() {
		if start < i {
			parts = append(parts, show.Quote(string(text[start:i])))
		}
	}
	for i < len(text) && i < p.Elements {
		n := 1
		for i+n < len(text) && text[i+n] == text[i] {
			n++
		}
		if n <= repeatThreshold {
			i += n
			continue
		}
		flush()
		parts = append(parts, fmt.Sprintf("%s <repeats %d times>", quoteChar(text[i]), n))
		i += n
		start = i
	}
	flush()
	if more || i < len(text) {
		return strings.Join(parts, ", ") + "..."
	}
	return cmp.Or(strings.Join(parts, ", "), `""`)
}

// chars prints an array of them, less one NUL at its end.
func (p *Printer) chars(o target.Object, n int64) string {
	const longest = 1 << 24
	data := make([]byte, min(n, longest))
	if err := o.In(p.Mem).Read(o.Addr, data); err != nil {
		return Failure(err)
	}
	return p.quote(bytes.TrimSuffix(data, []byte{0}), n > longest)
}

// CString prints the string at an address, and returns how many bytes of memory that has covered.
func (p *Printer) CString(addr uint64) (text string, covered int) {
	data, err := target.CString(p.Mem, addr, p.Elements+1)
	switch {
	case err != nil:
		return Failure(err), 0
	case len(data) > p.Elements:
		return p.quote(data[:p.Elements], true), p.Elements
	}
	return p.quote(data, false), len(data) + 1
}
