package debugger

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/rapid"
)

func compile(t *testing.T, lines []string) *automata.Program {
	p, err := rapid.Compile("p.ap", lines, rapid.Options{Warn: func(string) {}})
	if err != nil {
		t.Fatalf("%v\n%s", err, strings.Join(lines, "\n"))
	}
	return p
}

// A piece is a line of a pattern, some text that it matches, and the ways to get it wrong.
type piece struct {
	line, text string
	bugs       []string
}

func letters(r *rand.Rand, n int) string {
	text := make([]byte, n)
	for i := range text {
		text[i] = byte('a' + r.IntN(12))
	}
	return string(text)
}

func randomPiece(r *rand.Rand, id int) piece {
	w, other, n := letters(r, 3+r.IntN(5)), letters(r, 2), 2+r.IntN(4)
	at := r.IntN(len(w) - 1)
	typos := []string{w[:at] + other[:1] + w[at+1:], w[:at] + w[at+1:], w[:at] + other[:1] + w[at:], w[:at] + w[at+1:at+2] + w[at:at+1] + w[at+2:], strings.ToUpper(w)}
	spell := func(format, text string, right any, wrong ...any) piece {
		p := piece{line: fmt.Sprintf(format, right), text: text}
		for _, v := range wrong {
			p.bugs = append(p.bugs, fmt.Sprintf(format, v))
		}
		return p
	}
	switch typo := typos[r.IntN(len(typos))]; r.IntN(9) {
	case 0:
		return spell("input() %s;", " ", "== ' '", "!= ' '", "== '_'")
	case 1:
		return spell("input() == '0' || input() == '%c';", "1", '1', '2')
	case 2:
		return spell(`either { foreach (char c : "%s") c == input(); } orelse { input() == '#'; }`, w, w, typo)
	case 3:
		return spell("foreach (int i : Integer.range(0, %d)) input() == '-';", strings.Repeat("-", n), n, n+1, n-1)
	case 4:
		return spell("while (input() != '%c');", w+";", ';', ':')
	case 5:
		return spell(fmt.Sprintf("int n%d = %d; n%[1]d %%s %[2]d;", id, n), "", ">=", ">", "!=")
	case 6:
		return spell(fmt.Sprintf(`String s%d = "%%s"; foreach (int i : Integer.range(0, s%[1]d.length())) s%[1]d.charAt(i) == input();`, id), w, w, typo)
	default:
		return spell(`foreach (char c : "%s") c == input();`, w, w, typo)
	}
}

// plant returns a program that reports on an input, and the same with a bug in one line. The input also has pieces of the pattern.
func plant(r *rand.Rand) (right, wrong []string, line int, in []byte) {
	pieces := []piece{{line: "macro find(Counter seen) {"}, {line: "whenever (ALL_INPUT == input()) {"}}
	for id := range 3 + r.IntN(5) {
		pieces = append(pieces, randomPiece(r, id))
	}
	const copies = 3
	if r.IntN(4) == 0 {
		test := "whenever (seen >= %d) report;"
		pieces = append(pieces, piece{line: "seen.count(); }"}, piece{fmt.Sprintf(test, copies), "", []string{fmt.Sprintf(test, 10*copies)}})
	} else {
		pieces = append(pieces, piece{"if (1 < 2) report; }", "", []string{"if (1 > 2) report; }"}})
	}
	var match string
	for _, p := range append(pieces, piece{line: "} network() { Counter seen; find(seen); }"}) {
		right = append(right, p.line)
		match += p.text
	}
	for line == 0 || pieces[line-1].bugs == nil {
		line = 1 + r.IntN(len(pieces))
	}
	wrong = slices.Clone(right)
	wrong[line-1] = pieces[line-1].bugs[r.IntN(len(pieces[line-1].bugs))]
	for range copies {
		in = fmt.Append(in, letters(r, 1+r.IntN(400)), "\n", match, "\n", letters(r, r.IntN(400)), match[:r.IntN(len(match)+1)], "\n")
	}
	return right, wrong, line, fmt.Append(in, letters(r, r.IntN(600)))
}

// TestPlantedBugs asks at the end of the input why there is no report. The first line named must be the wrong one nine times in ten.
func TestPlantedBugs(t *testing.T) {
	planted, named := 0, 0
	for seed := range uint64(400) {
		right, wrong, line, in := plant(rand.New(rand.NewPCG(seed, 6)))
		reports := func(s *Session) bool {
			all, err := s.Reports(t.Context(), 0, s.Size)
			check(t, err)
			return all != nil
		}
		s := open(t, compile(t, wrong), in)
		if !reports(open(t, compile(t, right), in)) || reports(s) {
			continue // the change did no harm
		}
		miss, err := s.WhyNot(t.Context(), s.Size-1)
		check(t, err)
		told := s.TellMiss(miss)
		planted++
		if first := slices.IndexFunc(told, func(s Sentence) bool { return s.Line > 0 }); first >= 0 && told[first].Line == line {
			named++
		} else {
			t.Logf("seed %d, line %d: %s\n\t%v", seed, line, wrong[line-1], told[0:min(2, len(told))])
		}
	}
	t.Logf("%d of %d bugs were named first", named, planted)
	if planted < 300 || named*10 < planted*9 {
		t.Fail()
	}
}

// TestProgressOutranksPlace asks a little too late, on an input that reports elsewhere.
func TestProgressOutranksPlace(t *testing.T) {
	p := compile(t, []string{`network() { whenever (ALL_INPUT == input()) { foreach (char c : "Hello ") c == input();`, `foreach (char c : "world") c == input(); report; } }`})
	s := open(t, p, []byte("> Hello world, Hello worse, Help, and so on"))
	miss, err := s.WhyNot(t.Context(), s.Size-1)
	check(t, err)
	var got []int
	for _, d := range miss.Deaths {
		got = append(got, d.Matched)
	}
	if miss.Whole || !slices.Equal(got, []int{9, 3, 0}) || miss.Deaths[0].Line() != 2 {
		t.Errorf("got %v", s.TellMiss(miss))
	}
}

// TestNearestMissesAnywhere asks at an offset that is not that of the cause.
func TestNearestMissesAnywhere(t *testing.T) {
	words := []string{"network() {", `whenever (ALL_INPUT == input()) { foreach (char c : "hello world") c == input(); report; }`,
		`whenever (ALL_INPUT == input()) { 'q' == input(); 'z' == input(); report; }`, "}"}
	near := []string{"network() {", "{ Counter wrong;", `foreach (char c : "hello") if (c != input()) wrong.count();`, "if (wrong <= 1) report; }", "}"}
	for _, c := range []struct {
		lines  []string
		in     string
		offset int64
		want   string
	}{
		{words, "hello worXd and so on", 20, "would have matched the first 9 bytes"},
		{words, " hello worl", 0, "a thread is cut off by the end of the input at p.ap:2"},
		{words, " hello worXd", -1, "wanted 'l' but got 'X'"},
		{near, "\xffhexxo\xfe\xffabc", 10, "6: the test at p.ap:4 went the other way: wrong is 2"},
		{near, "\xffhexxo\xfe", 0, "the test at p.ap:4 went the other way: wrong is 2"},
	} {
		s := open(t, compile(t, c.lines), []byte(c.in))
		miss, err := s.WhyNot(t.Context(), c.offset)
		check(t, err)
		if told := fmt.Sprint(s.TellMiss(miss)); !strings.Contains(told, c.want) {
			t.Errorf("%q at %d: got %s, want %q", c.in, c.offset, told, c.want)
		}
	}
}

func TestFollowLine(t *testing.T) {
	before := strings.Split("a { x } b { x } c", " ")
	for after, want := range map[string]int{"a { x } b { x } c": 7, "new a { x } b { x } c": 8, "b { x } c": 3, "new a { x } b { changed } c": 8, "a { x } b { new x } c": 8} {
		if got := followLine(before, strings.Split(after, " "), 7); got != want {
			t.Errorf("line 7 is %d in %q, want %d", got, after, want)
		}
	}
}
