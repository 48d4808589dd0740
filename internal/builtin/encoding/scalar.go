package encoding

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

func scalarJSON(c *interp.Call) (value.Value, error) {
	switch v := c.Args[0]; {
	case v.IsNil():
		return value.String("null"), nil
	case v.Kind() == value.KString:
		return value.Bytes(quoteJSON(v.Str().Bytes)), nil
	case v.Kind() == value.KCid:
		return value.Bytes(quoteJSON([]byte(v.Cid().Name))), nil
	case v.Kind() != value.KCvalue:
		return value.Nil, nil
	case v.Shape().Rep.IsFloat():
		return value.String(floatJSON(v.Float(), 8*v.Shape().Rep.Size())), nil
	case v.Shape().Rep.Signed():
		return value.String(strconv.FormatInt(int64(v.N), 10)), nil
	default:
		return value.String(strconv.FormatUint(v.N, 10)), nil
	}
}

// floatJSON gives six decimals, as printf does, unless those would lose something.
func floatJSON(f float64, bits int) string {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return "null"
	}
	text := strconv.FormatFloat(f, 'f', 6, bits)
	if back, _ := strconv.ParseFloat(text, bits); back == f { // it is a number
		return text
	}
	return strconv.FormatFloat(f, 'g', -1, bits)
}

// quoteJSON keeps UTF-8 as it is. Any other byte becomes \u00XX, which json2val reads back as that byte; encoding/json would lose it.
func quoteJSON(s []byte) []byte {
	out := []byte{'"'}
	for len(s) > 0 {
		r, size := utf8.DecodeRune(s)
		switch short := strings.IndexByte("\"\\\b\f\n\r\t", s[0]); {
		case short >= 0:
			out = append(out, '\\', `"\bfnrt`[short])
		case r < ' ' || r == 0x7f || r == utf8.RuneError && size == 1:
			out = fmt.Appendf(out, `\u%04x`, s[0])
		default:
			out = append(out, s[:size]...)
		}
		s = s[size:]
	}
	return append(out, '"')
}
