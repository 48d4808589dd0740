package report

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/code/ir"
	"github.com/cqct/cqct/internal/probe/tracing"
)

// format applies a format. Each string goes through clean.
func (c *Consumer) format(format []tracing.Conversion, values []Value, clean func(string) string) string {
	var b strings.Builder
	for _, conversion := range format {
		if b.WriteString(conversion.Text); conversion.Verb != 0 {
			values = starred(&conversion, values)
			b.WriteString(c.convert(conversion, values[0], clean))
			values = values[1:]
		}
	}
	return b.String()
}

// starred takes a conversion's width and precision from the values, if it says so.
func starred(c *tracing.Conversion, values []Value) []Value {
	if c.Width == tracing.Starred {
		n := int(int32(values[0].N))
		if c.Width, values = min(max(n, -n), tracing.MaxWidth), values[1:]; n < 0 {
			c.Flags += "-"
		}
	}
	if c.Precision == tracing.Starred {
		c.Precision, values = min(max(int(int32(values[0].N)), tracing.Absent), tracing.MaxWidth), values[1:]
	}
	return values
}

func (c *Consumer) convert(f tracing.Conversion, v Value, clean func(string) string) string {
	text := v.S
	switch f.Verb {
	case 'k':
		return c.stack(v, cmp.Or(max(f.Width, 0), int(c.Program.Options.Number("stackindent"))))
	case 'c':
		text = string([]byte{byte(v.N)})
	case 'C', 'S':
		if f.Verb == 'C' {
			text = string([]byte{byte(v.N)})
		}
		text = escaped(text)
	case 'a', 'A':
		if v.Kind == tracing.Integer {
			text = c.address(0, uint64(v.N), "addr", false)
		}
	case 'Y':
		text = time.Unix(0, v.N).Format("2006 Jan _2 15:04:05")
	case 'T':
		text = time.Unix(0, v.N).Format(time.RFC1123)
	case 's':
	case 'e', 'E', 'f', 'F', 'g', 'G':
		text, f.Precision = floatText(f, v), tracing.Absent
	default:
		text, f.Precision = c.digits(f, v), tracing.Absent
	}
	if f.Precision >= 0 && f.Verb != 'c' {
		text = text[:min(len(text), f.Precision)]
	}
	if f.Has('-') {
		return pad(clean(text), -max(f.Width, 0))
	}
	return pad(clean(text), max(f.Width, 0))
}

// escaped writes what is not printable ASCII as a literal of C would have it.
func escaped(s string) string {
	var b []byte
	for i := range len(s) {
		switch named := strings.IndexByte("\a\b\f\n\r\t\v\"\\", s[i]); {
		case named >= 0:
			b = append(b, '\\', `abfnrtv"\`[named])
		case s[i] < ' ' || s[i] > '~':
			b = fmt.Appendf(b, `\%03o`, s[i])
		default:
			b = append(b, s[i])
		}
	}
	return string(b)
}

// digits writes an integer as C does, but that its size is the argument's, and %d shows an unsigned type as such.
func (c *Consumer) digits(f tracing.Conversion, v Value) string {
	size, signed := v.width()
	if f.Size != 0 {
		size, signed = int(f.Size), true
	}
	signed = signed && (f.Verb == 'd' || f.Verb == 'i') || f.Verb == 'i'
	n, prefix := uint64(ir.Extend(v.N, int64(size), signed)), ""
	switch {
	case signed && int64(n) < 0:
		n, prefix = -n, "-"
	case f.Verb == 'd' || f.Verb == 'i':
		prefix = f.Sign()
	case f.Verb == 'p' && c.Program.Stap, f.Has('#') && f.Base() == 16 && (n != 0 || c.Program.Stap):
		prefix = "0x"
	}
	text := strconv.FormatUint(n, f.Base())
	if n == 0 && f.Precision == 0 {
		text = ""
	}
	least := f.Precision
	if f.Has('0') && !f.Has('-') && least < 0 {
		least = f.Width - len(prefix)
	}
	if text = strings.Repeat("0", max(least-len(text), 0)) + text; f.Has('#') && f.Verb == 'o' && !strings.HasPrefix(text, "0") {
		prefix = "0"
	}
	if f.Verb == 'X' {
		return strings.ToUpper(prefix + text)
	}
	return prefix + text
}

// system runs a command. A string is no part of the text that the shell reads: it is an argument, to which the text refers.
func (c *Consumer) system(a *tracing.Action, values []Value) {
	var command string
	args, quote, escaping := []string{"sh"}, byte(0), false
	for _, f := range a.Format {
		for i := range len(f.Text) {
			switch ch := f.Text[i]; {
			case escaping, ch == '\\' && quote != '\'':
				escaping = !escaping
			case ch == quote:
				quote = 0
			case quote == 0 && (ch == '"' || ch == '\''):
				quote = ch
			}
		}
		if command += f.Text; f.Verb == 0 {
			continue
		}
		values = starred(&f, values)
		text := c.convert(f, values[0], func(s string) string { return strings.ReplaceAll(s, "\x00", "") })
		if values, escaping = values[1:], false; strings.IndexByte("diouxXp", f.Verb) < 0 {
			args = append(args, text)
			text = fmt.Sprintf(map[byte]string{0: `"${%d}"`, '"': `${%d}`, '\'': `'"${%d}"'`}[quote], len(args)-1)
		}
		command += text
	}
	_ = c.Flush() // the error is kept
	cmd := exec.Command("/bin/sh", append([]string{"-c", command}, args...)...)
	cmd.Stdout, cmd.Stderr = c.Out, os.Stderr
	if c.opened != nil {
		cmd.Stdout = c.opened
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		c.warn("%s: cannot run the command: %v", a.Pos, err)
	}
}
