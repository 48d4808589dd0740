package encoding

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// A decoder reads JSON. Its strings are bytes, not Unicode, and its messages
// are fixed, so encoding/json cannot stand in for it.
type decoder struct {
	*value.World
	rest  []byte
	depth int
}

var (
	errIncomplete = errors.New("incomplete json input")
	errInvalid    = errors.New("invalid json input")
	errObject     = errors.New("invalid json object")

	number = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$`) })
)

func fromJSON(c *interp.Call) (value.Value, error) {
	d := decoder{World: c.World, rest: bytes.TrimPrefix(c.Bytes(0), []byte("\uFEFF"))}
	if !d.more() {
		return value.Nil, errors.New("no json input")
	}
	return d.value()
}

// more skips white space, and reports whether anything follows.
func (d *decoder) more() bool {
	d.rest = bytes.TrimLeft(d.rest, " \t\r\n")
	return len(d.rest) > 0
}

func (d *decoder) accept(b byte) bool {
	if !d.more() || d.rest[0] != b {
		return false
	}
	d.rest = d.rest[1:]
	return true
}

// unexpected returns err, unless the trouble is that the input has ended.
func (d *decoder) unexpected(err error) error {
	if !d.more() {
		return errIncomplete
	}
	return err
}

func (d *decoder) value() (value.Value, error) {
	switch {
	case d.accept('"'):
		return d.string()
	case d.accept('['):
		list := value.NewList(nil)
		return list.Value(), d.items(']', list.Append)
	case d.accept('{'):
		table := value.NewTable()
		return table.Value(), d.items('}', func(key value.Value) error {
			if key.Kind() != value.KString || !d.accept(':') {
				return d.unexpected(errObject)
			}
			if d.accept('}') {
				return errObject
			}
			v, err := d.value()
			table.Set(key, v)
			return err
		})
	}
	return d.primitive()
}

// items reads values up to a closing bracket, and hands each to add.
func (d *decoder) items(closer byte, add func(value.Value) error) error {
	if d.depth++; d.depth > value.MaxNesting {
		return fmt.Errorf("json input nests deeper than %d levels", value.MaxNesting)
	}
	for first := true; !d.accept(closer); first = false {
		if !first && !d.accept(',') {
			return d.unexpected(errInvalid)
		}
		v, err := d.value()
		if err == nil {
			err = add(v)
		}
		if err != nil {
			return err
		}
	}
	d.depth--
	return nil
}

func (d *decoder) string() (value.Value, error) {
	end := 0
	for ; end < len(d.rest) && d.rest[end] != '"'; end++ {
		if d.rest[end] == '\\' {
			end++
		}
	}
	if end >= len(d.rest) {
		return value.Nil, errIncomplete
	}
	text, s := d.rest[:end], make([]byte, 0, end)
	d.rest = d.rest[end+1:]
	for i := 0; i < end; i++ {
		if text[i] != '\\' {
			s = append(s, text[i])
			continue
		}
		i++
		if k := strings.IndexByte(`"\/bfnrt`, text[i]); k >= 0 {
			s = append(s, "\"\\/\b\f\n\r\t"[k])
			continue
		}
		if text[i] != 'u' || i+5 > end {
			return value.Nil, errInvalid
		}
		b, err := strconv.ParseUint(string(text[i+1:i+5]), 16, 8)
		if err != nil {
			return value.Nil, fmt.Errorf("invalid json string: %s", text)
		}
		s, i = append(s, byte(b)), i+4
	}
	return value.Bytes(s), nil
}

func (d *decoder) primitive() (value.Value, error) {
	end := bytes.IndexAny(d.rest, " \t\r\n,:]}")
	if end < 0 {
		end = len(d.rest)
	}
	word := string(d.rest[:end])
	d.rest = d.rest[end:]
	switch word {
	case "":
		return value.Nil, d.unexpected(errInvalid)
	case "null":
		return value.Nil, nil
	case "true", "false":
		return d.Bool(word == "true"), nil
	}
	if n, err := strconv.ParseUint(word, 10, 64); err == nil {
		return d.Literal(ctype.ULongLong, n), nil
	}
	if n, err := strconv.ParseInt(word, 10, 64); err == nil && word[0] == '-' {
		return d.Literal(ctype.LongLong, uint64(n)), nil
	}
	if f, err := strconv.ParseFloat(word, 64); err == nil && number().MatchString(word) {
		return d.Double(f), nil
	}
	return value.Nil, fmt.Errorf("invalid json primitive: %s", word)
}
