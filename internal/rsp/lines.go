package rsp

import (
	"bufio"
	"encoding/base64"
	"io"
)

// Lines carries bytes as lines of text, for srun, which passes on only whole lines.
type Lines struct {
	in   *bufio.Reader
	out  io.Writer
	rest []byte
}

// NewLines returns the stream that others carry in that way.
func NewLines(in io.Reader, out io.Writer) *Lines { return &Lines{in: bufio.NewReader(in), out: out} }

func (l *Lines) Read(p []byte) (int, error) {
	for len(l.rest) == 0 {
		line, err := l.in.ReadString('\n')
		if err == nil {
			l.rest, err = base64.StdEncoding.DecodeString(line)
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, l.rest)
	l.rest = l.rest[n:]
	return n, nil
}

func (l *Lines) Write(p []byte) (int, error) {
	_, err := l.out.Write(append(base64.StdEncoding.AppendEncode(nil, p), '\n'))
	return len(p), err
}

// OverLines returns the stub at the other end of such a stream.
func OverLines(stream io.ReadWriteCloser) (*Stub, error) {
	ours, theirs, err := socketPair() // which has the deadlines that the stream lacks
	if err != nil {
		return nil, err
	}
	lines := NewLines(stream, stream)
	for _, way := range []struct {
		to   io.Writer
		from io.Reader
		end  io.Closer
	}{{lines, theirs, stream}, {theirs, lines, theirs}} {
		go func() {
			_, _ = io.Copy(way.to, way.from) // the closing tells of it
			_ = way.end.Close()
		}()
	}
	return &Stub{Conn: &Conn{Stream: ours}}, nil
}
