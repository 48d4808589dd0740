package tracing

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cqct/cqct/internal/suggest"
)

// Options are what -x and #pragma D option have set.
type Options map[string]string

type option struct {
	kind    string // flag, size, rate, or the words that it may be
	initial int64
	most    int64
	runtime bool // setopt may change it
}

var options = map[string]option{
	"strsize": {"size", 256, 1 << 20, false}, "bufsize": {"size", 4 << 20, 1 << 30, false}, "aggsize": {"size", 4 << 20, 1 << 30, false},
	"specsize": {"size", 4 << 20, 1 << 30, false}, "dynvarsize": {"size", 1 << 20, 1 << 30, false}, "scratchsize": {"size", 256, 1 << 20, false},
	"nspec": {"size", 1, 1 << 16, false}, "stackframes": {"size", 20, 127, false}, "ustackframes": {"size", 100, 1000, false},
	"stackindent": {"size", 14, 1000, true}, "aggsortkeypos": {"size", 0, math.MaxInt32, true}, "aggsortpos": {"size", 0, math.MaxInt32, true},
	"maxaction": {"size", 1000, 1 << 23, false}, "maxmapentries": {"size", 2048, 1 << 24, false},
	"switchrate": {"rate", 0, 0, true}, "aggrate": {"rate", 0, 0, true}, "statusrate": {"rate", 0, 0, true}, "cleanrate": {"rate", 0, 0, true},
	"bufpolicy": {kind: "switch fill ring"}, "bufresize": {kind: "auto manual"}, "engine": {kind: "auto patch bpf ptrace"},
	"quiet": {"flag", 0, 0, true}, "flowindent": {"flag", 0, 0, true}, "rawbytes": {"flag", 0, 0, true},
	"aggsortkey": {"flag", 0, 0, true}, "aggsortrev": {"flag", 0, 0, true},
	"errtags": {kind: "flag"}, "quietresize": {kind: "flag"}, "nolibs": {kind: "flag"}, "jstackstrsize": {"size", 0, 1 << 20, false},
	"destructive": {kind: "flag"}, "zdefs": {kind: "flag"}, "defaultargs": {kind: "flag"}, "argref": {kind: "flag"}, "systemwide": {kind: "flag"},
	"trustchildren": {kind: "flag"},
}

// Set takes "name" or "name=value". While the script is running, only some options may change.
func (o Options) Set(text string, running bool) error {
	name, value, valued := strings.Cut(text, "=")
	opt, ok := options[name]
	switch {
	case !ok:
		return suggest.Name(fmt.Errorf("there is no option %s", name), name, maps.Keys(options))
	case running && !opt.runtime:
		return fmt.Errorf("option %s cannot be changed while tracing", name)
	case opt.kind == "flag":
		switch strings.ToLower(value) {
		case "", "yes", "true", "on", "enable", "enabled", "set", "1":
			o[name] = "on"
		case "no", "false", "off", "disable", "disabled", "unset", "0":
			delete(o, name)
		default:
			return fmt.Errorf("option %s is on or off, not %q", name, value)
		}
		return nil
	case !valued:
		return fmt.Errorf("option %s needs a value", name)
	case opt.kind == "size":
		n, ok := parseSize(value)
		if !ok || n > opt.most || n == 0 && !opt.runtime && name != "nspec" && name != "scratchsize" {
			return fmt.Errorf("option %s must be a number up to %d, not %q", name, opt.most, value)
		}
	case opt.kind == "rate":
		if _, ok := ParseRate(value); !ok {
			return fmt.Errorf("option %s must be a rate such as 10hz or 100ms, not %q", name, value)
		}
	case !slices.Contains(strings.Fields(opt.kind), value):
		return fmt.Errorf("option %s must be one of: %s", name, opt.kind)
	}
	o[name] = value
	return nil
}

// Has reports whether an option has been set.
func (o Options) Has(name string) bool { return o[name] != "" }

// Number returns an option that is a size or a count.
func (o Options) Number(name string) int64 {
	if n, ok := parseSize(o[name]); ok {
		return n
	}
	return options[name].initial
}

func parseSize(text string) (int64, bool) {
	if text == "" {
		return 0, false
	}
	shift := 10 * (strings.IndexByte("kmgt", text[len(text)-1]|0x20) + 1)
	if shift > 0 {
		text = text[:len(text)-1]
	}
	n, err := strconv.ParseInt(text, 0, 64)
	return n << shift, err == nil && n >= 0 && n <= math.MaxInt64>>shift
}

var units = map[string]time.Duration{"ns": 1, "nsec": 1, "us": time.Microsecond, "usec": time.Microsecond, "ms": time.Millisecond, "msec": time.Millisecond,
	"s": time.Second, "sec": time.Second, "m": time.Minute, "min": time.Minute, "h": time.Hour, "hour": time.Hour, "d": 24 * time.Hour, "day": 24 * time.Hour,
	"jiffies": 4 * time.Millisecond}

// ParseRate returns the period that "97", "97hz" or "10ms" stands for.
func ParseRate(text string) (time.Duration, bool) {
	digits := strings.TrimRightFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	n, err := strconv.ParseInt(digits, 10, 64)
	suffix := strings.ToLower(text[len(digits):])
	if err != nil || n <= 0 {
		return 0, false
	}
	if suffix == "" || suffix == "hz" {
		return time.Second / time.Duration(n), true
	}
	unit, ok := units[suffix]
	return time.Duration(n) * unit, ok && n <= math.MaxInt64/int64(unit)
}
