package debugger

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/format"
	"github.com/cqct/cqct/internal/automata/rapid"
)

// Load reads a program of any kind. args is the JSON of a RAPID network's arguments, or nil.
func Load(path string, args []byte, warn func(string)) (*automata.Program, error) {
	text, err := format.ReadText(path)
	if err != nil {
		return nil, err
	}
	kind := kindOf(path, text)
	if kind == ".ap" {
		o := rapid.Options{Warn: warn}
		if args != nil {
			if err := format.DecodeJSON(args, &o.Args); err != nil {
				return nil, fmt.Errorf("the arguments must be a JSON object, keyed by parameter: %w", err)
			}
		}
		return rapid.Compile(path, format.Lines(text), o)
	}
	if args != nil {
		return nil, fmt.Errorf("%s is not RAPID, and takes no arguments", path)
	}
	read := format.ReadANML
	switch kind {
	case ".regex":
		return format.ReadRules(path, text, warn)
	case ".mnrl":
		read = format.ReadMNRL
	case "":
		return nil, fmt.Errorf("cannot tell what %s is; name it .ap, .anml, .mnrl or .regex", path)
	}
	net, err := read(text, func(text string) { warn(path + ": warning: " + text) })
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &automata.Program{Net: net, File: path}, nil
}

// kindOf tells a file's kind by its content where it can, and else by its name. Rules can look like anything.
func kindOf(path string, text []byte) string {
	ending := filepath.Ext(strings.TrimSuffix(strings.ToLower(path), ".gz"))
	switch text = bytes.TrimSpace(text); {
	case ending == ".regex":
		return ending
	case bytes.HasPrefix(text, []byte("<")):
		return ".anml"
	case ending == ".ap" || ending == ".rapid":
		return ".ap"
	case bytes.HasPrefix(text, []byte("{")):
		return ".mnrl"
	case ending == ".anml" || ending == ".mnrl":
		return ending
	case bytes.Contains(text, []byte("network")):
		return ".ap"
	}
	return ""
}

// openInput opens a file for reading at any offset. A pipe or a packed file is first copied to one that has no name.
func openInput(path string) (f *os.File, size int64, err error) {
	in, err := format.Open(path)
	if err != nil {
		return nil, 0, err
	}
	if f, ok := in.Reader.(*os.File); ok && f != os.Stdin {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			return f, info.Size(), nil
		}
	}
	defer func() { _ = in.Close() }()
	if f, err = os.CreateTemp("", "cqct-input"); err != nil {
		return nil, 0, err
	}
	_ = os.Remove(f.Name())
	if size, err = io.Copy(f, in.Reader); err != nil {
		_ = f.Close()
		return nil, 0, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return f, size, nil
}
