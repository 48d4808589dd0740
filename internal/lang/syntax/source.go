package syntax

import (
	"bytes"
	"fmt"
	"sort"
	"unicode/utf8"
)

// A Source is text, with the name and line numbering under which it is reported.
type Source struct {
	Name string
	Dir  string // where a quoted @include looks
	Text []byte

	// LineShift is added to every line number.
	LineShift int

	starts []int32 // of the lines, found when first needed

	// ballast is never touched, so it takes no memory. It puts off the collector
	// while a big text turns into a tree, nearly all of which stays live.
	ballast []byte
}

// A Pos is a place in a Source. The zero Pos is nowhere.
type Pos struct {
	src *Source
	off int32
}

// At returns a position that has a name and a line but no text.
func At(file string, line int) Pos { return Pos{src: &Source{Name: file, LineShift: line - 1}} }

// Known reports whether p is somewhere.
func (p Pos) Known() bool { return p.src != nil }

// File returns the name of the source.
func (p Pos) File() string {
	if p.src == nil {
		return "<syntax>"
	}
	return p.src.Name
}

// row returns the index of p's line, and the offset at which it starts.
func (p Pos) row() (int, int32) {
	s := p.src
	if s.starts == nil {
		at := int32(0)
		s.starts = append(s.starts, 0)
		for line := range bytes.Lines(s.Text) {
			if at += int32(len(line)); line[len(line)-1] == '\n' {
				s.starts = append(s.starts, at)
			}
		}
	}
	i := sort.Search(len(s.starts), func(i int) bool { return s.starts[i] > p.off }) - 1
	return i, s.starts[i]
}

// Line counts from 1; it is 0 if p is nowhere.
func (p Pos) Line() int {
	if p.src == nil {
		return 0
	}
	i, _ := p.row()
	return i + 1 + p.src.LineShift
}

// Column counts characters from 1; it is 0 if p is nowhere.
func (p Pos) Column() int {
	if p.src == nil {
		return 0
	}
	_, start := p.row()
	return utf8.RuneCount(p.src.Text[start:p.off]) + 1
}

// LineText returns the line that holds p, without its end.
func (p Pos) LineText() string {
	if p.src == nil {
		return ""
	}
	_, start := p.row()
	line, _, _ := bytes.Cut(p.src.Text[start:], []byte("\n"))
	return string(line)
}

func (p Pos) String() string { return fmt.Sprintf("%s:%d:%d", p.File(), p.Line(), p.Column()) }

// An Error is a mistake in the text of a program.
type Error struct {
	Pos Pos
	Msg string

	// Hint says more than Msg may, since scripts compare messages.
	Hint string

	// Incomplete is set if more text could mend the mistake.
	Incomplete bool
}

func (e *Error) Error() string { return e.Pos.String() + ": " + e.Msg }
