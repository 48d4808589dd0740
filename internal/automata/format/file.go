// Package format reads and writes networks: ANML, MNRL, Graphviz, and lists of regular expressions.
package format

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cqct/cqct/internal/whole"
)

// An Input is the contents of a file or of stdin, unpacked if need be.
type Input struct {
	io.Reader
	io.Closer
}

// Packed reports whether Open unpacks a file. Only its name can tell, since any bytes may be an automaton's input.
func Packed(path string) bool { return strings.HasSuffix(strings.ToLower(path), ".gz") }

// Open opens a file, or stdin for "-".
func Open(path string) (*Input, error) {
	if path == "-" {
		return &Input{os.Stdin, io.NopCloser(nil)}, nil
	}
	f, err := os.Open(path)
	if err != nil || !Packed(path) {
		return &Input{f, f}, err
	}
	z, err := gzip.NewReader(bufio.NewReaderSize(f, 1<<16))
	if err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Input{z, f}, nil
}

// ReadText returns the contents of a text file, without a byte-order mark.
func ReadText(path string) ([]byte, error) {
	text, err := readAll(path)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) || bytes.IndexByte(text[:min(2, len(text))], 0) >= 0 {
		return nil, fmt.Errorf("%s is in UTF-16, or is not text; save it as UTF-8", path)
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}

// Lines splits text at any kind of line end.
func Lines(text []byte) []string {
	return strings.Split(strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n"), "\n")
}

func readAll(path string) ([]byte, error) {
	if path != "-" && !Packed(path) {
		return whole.ReadFile(path, whole.MaxInput)
	}
	in, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = in.Close() }()
	text, err := whole.Read(in, whole.MaxInput)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return text, nil
}
