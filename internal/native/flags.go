package native

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/debuginfo"
)

// A command is an entry of a compile_commands.json.
type command struct {
	Directory, File, Command string
	Arguments                []string
}

// recordedFlags returns those of a compile_commands.json for a place's file that decide what its types and macros are.
func recordedFlags(place *debuginfo.Place, cxx bool) ([]string, error) {
	if place.Unit == nil {
		return nil, nil
	}
	source := place.Unit.Path()
	for _, path := range databases(place.Unit.Dir(), filepath.Dir(source), filepath.Dir(place.Module.Path), ".") {
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue
		}
		var commands []command
		if err == nil {
			err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &commands)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w; --cflags does without it", path, err)
		}
		for _, c := range commands {
			if c.Directory = within(filepath.Dir(path), c.Directory); sameFile(within(c.Directory, c.File), source) {
				return c.flags(cxx), nil
			}
		}
	}
	return nil, nil
}

// databases returns where one may be: in some directories, in their build, and in those above.
func databases(dirs ...string) (paths []string) {
	for _, dir := range dirs {
		dir, _ = filepath.Abs(dir) // with no current directory it stays as it is
		for last := ""; dir != last; dir, last = filepath.Dir(dir), dir {
			paths = append(paths, filepath.Join(dir, "compile_commands.json"), filepath.Join(dir, "build", "compile_commands.json"))
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || !info.Mode().IsRegular()
	})
}

func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

func sameFile(a, b string) bool {
	if filepath.Base(a) != filepath.Base(b) {
		return false
	}
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return a == filepath.Clean(b) || errA == nil && errB == nil && os.SameFile(first, second)
}

// Only these flags are taken, since others could have the compiler run code or write files.
var (
	pathFlags  = []string{"-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "-isysroot", "--sysroot="}
	valueFlags = []string{"-D", "-U"}
	plainFlags = []string{"-pthread", "-ansi", "-nostdinc", "-stdlib=", "-march=", "-mavx", "-msse", "-mms-bitfields", "-fpack-struct", "-fshort-enums",
		"-fshort-wchar", "-fsigned-char", "-funsigned-char", "-fms-extensions", "-fplan9-extensions", "-fgnu89-inline", "-fwrapv", "-fno-rtti",
		"-fno-exceptions", "-fpermissive", "-fabi-version=", "-fchar8_t", "-fno-char8_t", "-fcoroutines"}
)

func (c command) flags(cxx bool) (flags []string) {
	args := c.Arguments
	if args == nil {
		args = Words(c.Command)
	}
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		starts := func(prefix string) bool { return strings.HasPrefix(arg, prefix) }
		taking := slices.Concat(pathFlags, valueFlags)
		switch i := slices.IndexFunc(taking, starts); {
		case arg == "-Xclang" || arg == "-include-pch" || arg == "-Xpreprocessor":
			args = args[min(1, len(args)):]
		case i >= 0:
			value := strings.TrimPrefix(arg, taking[i])
			if value == "" && len(args) > 0 {
				value, args = args[0], args[1:]
			}
			if _, err := os.Stat(within(c.Directory, value)); i < len(pathFlags) && err == nil {
				value = within(c.Directory, value)
			}
			flags = append(flags, taking[i]+value)
		case starts("-std="):
			if strings.Contains(arg, "++") == cxx {
				flags = append(flags, arg)
			}
		case slices.ContainsFunc(plainFlags, starts):
			flags = append(flags, arg)
		}
	}
	return flags
}

// Words splits text as a shell would, but expands nothing.
func Words(text string) (words []string) {
	quote, inWord, escaped := rune(0), false, false
	for _, c := range text {
		if quote == 0 && !escaped && strings.ContainsRune(" \t\r\n", c) {
			inWord = false
			continue
		}
		if !inWord {
			words, inWord = append(words, ""), true
		}
		word := &words[len(words)-1]
		switch {
		case escaped && quote != 0 && !strings.ContainsRune("\"\\$`", c):
			*word, escaped = *word+`\`+string(c), false
		case escaped:
			*word, escaped = *word+string(c), false
		case c == '\\' && quote != '\'':
			escaped = true
		case c == quote || quote == 0 && (c == '"' || c == '\''):
			quote ^= c
		default:
			*word += string(c)
		}
	}
	return words
}
