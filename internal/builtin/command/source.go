package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/whole"
)

// listing is the source that list is at.
type listing struct {
	sources     map[string][]string
	path, file  string // the file's path, and its name as the compiler was given it
	first, next int    // the lines that were last shown are from first to before next
	around      int    // unless 0, the next list is centred on this line
	listSize    int
}

func sourceCommands() []*command {
	return []*command{
		{usage: "list [WHERE | FIRST,LAST | -]", aliases: "l", takes: Location, repeats: true, run: (*Session).list,
			doc: "Shows ten lines of source: round the stop or a place, or those after or before the last."},
		{usage: "disassemble [/rs] [WHERE | START,END | START,+LENGTH]", aliases: "disas", takes: Location, run: (*Session).disassemble,
			doc: "Shows a function's instructions. /r adds their bytes, and /s their source."},
		{usage: "info sharedlibrary [TEXT]", aliases: "info dll,info shared", doc: "Lists the libraries.", run: (*Session).infoLibraries},
	}
}

// lines returns those of a source file.
func (s *Session) lines(path string) ([]string, error) {
	if lines, ok := s.sources[path]; ok {
		return lines, nil
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // the debug info could name a pipe
		return nil, fmt.Errorf("there is no file %s", show.Safe(path))
	}
	data, err := whole.ReadFile(path, whole.MaxInput)
	if err != nil {
		return nil, err
	}
	text := strings.ReplaceAll(strings.TrimPrefix(string(data), "\ufeff"), "\r\n", "\n")
	s.sources[path] = strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	return s.sources[path], nil
}

// sourceLine returns a line with its number, or else the name of its file.
func (s *Session) sourceLine(path, file string, n int) string {
	lines, _ := s.lines(path)
	if n > len(lines) {
		return fmt.Sprintf("%d\tin %s", n, s.paint(fileColour, file))
	}
	return fmt.Sprintf("%d\t%s", n, s.highlight(show.Safe(lines[n-1])))
}

// tokens matches, in its groups, a comment, a literal and a keyword.
var tokens = lazily(`(//.*|/\*.*?(?:\*/|$))|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|\b\d[\w.]*)|` +
	`\b(if|else|for|while|do|switch|case|default|break|continue|return|goto|sizeof|struct|union|enum|class|typedef|static|const|auto|new|delete|throw|try|catch|` +
	`void|bool|char|short|int|long|unsigned|signed|float|double|fn|let|mut|match|loop|impl|func)\b`)

func (s *Session) highlight(line string) string {
	if !s.Colour {
		return line
	}
	return tokens().ReplaceAllStringFunc(line, func(token string) string {
		switch {
		case token[0] == '/':
			return s.paint("2", token)
		case unicode.IsLetter(rune(token[0])):
			return s.paint("1;34", token)
		}
		return s.paint("35", token)
	})
}

// centre makes a place the one that list shows next.
func (s *Session) centre(p *debuginfo.Place) {
	if path, line := p.Line(); line > 0 {
		s.path, s.file, s.around = path, p.File(), line
	}
}

// currentFile makes sure that there is a file for a bare line number: that of the selected frame, or else of main.
func (s *Session) currentFile() error {
	if f, err := s.frame(); err == nil && f != s.seen {
		s.seen = f
		s.centre(f.Place)
	}
	if s.path != "" {
		return nil
	}
	places, _ := s.places("main")
	if len(places) > 0 {
		s.centre(places[0])
		s.around = max(s.around-s.listSize+1, 1)
	}
	if s.path == "" {
		return suggest.Text(errors.New("there is no source to start from"), "name a file or a function, and build the program with -g")
	}
	return nil
}

var fileAndLine = lazily(`^(.*[^:]):(\d+)$`)

// places finds a function or a line, in the first module that has it.
func (s *Session) places(where string) (places []*debuginfo.Place, err error) {
	if digits, ok := strings.CutPrefix(where, "*"); ok {
		addr, err := s.scope().integer(digits)
		return []*debuginfo.Place{s.t.Program.PlaceAt(addr)}, err
	}
	match := fileAndLine().FindStringSubmatch(where)
	for _, m := range s.t.Program.Modules() {
		var sites []debuginfo.Site
		if match == nil {
			sites = m.FunctionSites(where)
		} else {
			line, _ := strconv.Atoi(match[2]) // one that is too large has no code
			sites, _ = m.LineSites(match[1], line)
		}
		for _, site := range sites {
			places = append(places, site.Place)
		}
		if places != nil {
			return slices.SortedFunc(slices.Values(places), func(a, b *debuginfo.Place) int { return cmp.Compare(a.PC, b.PC) }), nil
		}
	}
	if match != nil {
		return nil, fmt.Errorf("no code comes from %s", show.Safe(where))
	}
	return nil, suggest.Text(fmt.Errorf("there is no function %s", show.Safe(where)), suggest.Hint(target.NoSymbol(s.t.Program, where)))
}

// seek makes current the file that an argument of list names, and returns the line.
func (s *Session) seek(where string) (int, error) {
	if n, err := strconv.Atoi(where); err == nil {
		if where[0] == '+' || where[0] == '-' {
			n += cmp.Or(s.around, s.next-1)
		}
		return max(n, 1), s.currentFile()
	}
	match := fileAndLine().FindStringSubmatch(where)
	if match != nil {
		where = match[1] + ":1"
	}
	places, err := s.places(fileAndFunction().ReplaceAllString(where, "$2"))
	if err != nil {
		return 0, err
	}
	p := places[0]
	if match != nil {
		for p.Outer != nil && !debuginfo.PathMatches(p.File(), match[1]) {
			p = p.Outer
		}
	} else if entry, ok := p.Scope().EntryPC(); ok && where[0] != '*' && p.Outer == nil {
		p = s.t.Program.PlaceAt(entry + p.Module.Bias).Outermost()
	}
	if _, line := p.Line(); line == 0 {
		return 0, fmt.Errorf("%s has no source; build it with -g", show.Safe(where))
	}
	s.centre(p)
	if match != nil {
		return strconv.Atoi(match[2])
	}
	return s.around, nil
}

// span returns the lines that list is to show.
func (s *Session) span(arg string) (first, last int, err error) {
	from, to, isRange := cutOutside(arg, ',')
	from, to = strings.TrimSpace(from), strings.TrimSpace(to)
	centred := func(line int) (int, int, error) {
		first := max(line-s.listSize/2, 1)
		return first, first + s.listSize - 1, err
	}
	switch missing := s.currentFile(); {
	case (arg == "" || arg == "+" || arg == "-") && missing != nil:
		return 0, 0, missing
	case (arg == "" || arg == "+" || arg == "-") && s.around != 0:
		return centred(s.around)
	case arg == "" || arg == "+":
		return s.next, s.next + s.listSize - 1, nil
	case arg == "-" && s.first == 1:
		return 0, 0, fmt.Errorf("that is the start of %s", show.Safe(s.file))
	case arg == "-":
		return max(s.first-s.listSize, 1), s.first - 1, nil
	case from == "":
		last, err = s.seek(to)
		return max(last-s.listSize+1, 1), last, err
	}
	first, err = s.seek(from)
	switch {
	case err != nil || !isRange:
		return centred(first)
	case to == "":
		return first, first + s.listSize - 1, nil
	}
	s.around = first
	last, err = s.seek(to)
	return first, last, err
}

func (s *Session) list(arg string) error {
	first, last, err := s.span(arg)
	if err != nil {
		return err
	}
	if s.again != "" && arg != "-" {
		s.again = "list"
	}
	lines, err := s.lines(s.path)
	if err != nil {
		return err
	}
	if first > len(lines) {
		return fmt.Errorf("line %d is out of range: %s has %d lines", first, show.Safe(s.file), len(lines))
	}
	last = min(last, len(lines))
	for n := max(first, 1); n <= last; n++ {
		s.printf("%s\n", s.sourceLine(s.path, s.file, n))
	}
	s.first, s.next, s.around = max(first, 1), last+1, 0
	return nil
}

func (s *Session) infoLibraries(arg string) error {
	width := 2*s.t.Program.Arch.ABI.Ptr + 4
	s.printf("%-*s%-*sSyms Read   Shared Object Library\n", width, "From", width, "To")
	for _, m := range s.t.Program.Modules()[1:] {
		path := cmp.Or(m.LoadedAs, m.Path)
		if !strings.Contains(path, arg) || !strings.Contains(path, "/") { // the vDSO is no file
			continue
		}
		low, high, read := m.Low, m.High, "No"
		if m.File != nil {
			read = "Yes"
			for _, section := range m.File.Sections {
				if section.Name == ".text" {
					low, high = section.Addr+m.Bias, section.Addr+section.Size+m.Bias
				}
			}
		}
		s.printf("%s  %s  %-12s%s\n", s.address(low), s.address(high), read, s.paint(fileColour, path))
	}
	return nil
}

// Locations lists the functions and the source files that start with a word.
func (s *Session) Locations(word string) (names []string) {
	const many = 500 // telling functions from variables takes too long for more
	for name := range s.t.Program.SymNames() {
		if strings.HasPrefix(name, word) {
			names = append(names, name)
		}
	}
	if len(names) <= many {
		names = slices.DeleteFunc(names, func(name string) bool {
			symbol, _ := s.t.Program.LookSym(name) // one that is overloaded is an error
			return symbol != nil && symbol.Type.Kind != ctype.Func
		})
	}
	if d := s.t.Program.Modules()[0].DWARF(); d != nil {
		for _, unit := range d.Units() {
			names = append(names, filepath.Base(unit.Name())+":")
		}
	}
	return names
}
