package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/cpu"
)

// sparseRules compares cqct with Hyperscan on lists of regular expressions.
func sparseRules() {
	once("cc -O2 -o hsbench hsbench.c -lhs", "")
	for _, work := range []struct {
		name      string
		megabytes int
	}{{"poweren", 1}, {"poweren", 20}, {"dotstar", 20}} {
		if unpack(work.name+".regex", "rules.regex", 1) && unpack(work.name+".input", "input", work.megabytes) {
			besideHyperscan(fmt.Sprintf("%s, %d MB", work.name, work.megabytes))
		}
	}
	generateRules(10_000, 20_000_000)
	besideHyperscan("10,000 rules")
}

// generateRules writes a text whose letters and words are about as frequent as those of English, and rules of one or two of its words.
// Every other rule has a class of three letters.
func generateRules(count, size int) {
	const letters = "eeeeeeeeeeeetttttttttaaaaaaaaoooooooiiiiiiinnnnnnnsssssshhhhhhrrrrrrddddllllcccuuummwwffggyyppbvkjxqz"
	const commonWords = 200
	r := rand.New(rand.NewPCG(1, 1))
	spell := func(n int) string {
		word := make([]byte, n)
		for i := range word {
			word[i] = letters[r.IntN(len(letters))]
		}
		return string(word)
	}
	words := make([]string, 50_000)
	for i := range words {
		if i < commonWords {
			words[i] = spell(2 + r.IntN(4))
		} else {
			words[i] = spell(4 + r.IntN(7))
		}
	}
	var text, rules strings.Builder
	for rank := rand.NewZipf(r, 1.01, 1, uint64(len(words)-1)); text.Len() < size; {
		text.WriteString(words[rank.Uint64()] + " ")
	}
	for i := range count {
		rule := words[commonWords+r.IntN(len(words)-commonWords)]
		if len(rule) < 6 || r.IntN(2) == 0 {
			rule += " " + words[r.IntN(len(words))]
		}
		if at := r.IntN(len(rule)); i%2 == 1 {
			rule = rule[:at] + "[" + rule[at:at+1] + spell(2) + "]" + rule[at+1:]
		}
		rules.WriteString(rule + "\n")
	}
	check(os.WriteFile("input", []byte(text.String()), 0o644))
	check(os.WriteFile("rules.regex", []byte(rules.String()), 0o644))
}

// figure returns the number that a pattern finds in some output.
func figure(pattern, out string) float64 {
	v, err := strconv.ParseFloat(regexp.MustCompile(pattern).FindStringSubmatch(out)[1], 64)
	check(err)
	return v
}

// besideHyperscan prints the best speeds of scanning, and the least CPU times of compiling and scanning once. The counts of reports must agree.
func besideHyperscan(name string) {
	const rounds = 7
	type build struct {
		name, settings string
		speed, whole   float64
	}
	builds := []*build{{name: "AVX2", settings: "GODEBUG=cpu.avx512f=off "}}
	if cpu.X86.HasAVX512BW {
		builds = append(builds, &build{name: "AVX-512"})
	}
	info, err := os.Stat("input")
	check(err)
	var theirs build
	keepBest := func(b *build, speed, whole float64) {
		if b.speed == 0 || whole < b.whole {
			b.whole = whole
		}
		b.speed = max(b.speed, speed)
	}
	for range rounds {
		out := once("./hsbench rules.regex input", "MB/s").out
		speed := figure(`([0-9.]+) MB/s`, out)
		keepBest(&theirs, speed, figure(`compile ([0-9.]+)`, out)+float64(info.Size())/1e6/speed)
		for _, b := range builds {
			c := once(b.settings+"cqct automata run --count --stats rules.regex input", "MB/s")
			if figure(`(\d+) reports`, c.out) != figure(`matches (\d+)`, out) {
				log.Panicf("%s: cqct says\n%sand Hyperscan\n%s", name, c.out, out)
			}
			whole := once(b.settings+"cqct automata run --count rules.regex input", "")
			keepBest(b, figure(`([0-9.]+) MB/s of CPU`, c.out), whole.cpu.Seconds())
		}
	}
	for _, b := range builds {
		speedRow(name+", "+b.name, "Hyperscan", b.speed, theirs.speed)
		fmt.Printf("%-22s %8.3f s         %-9s %8.3f s      %8.2fx\n", "  with compiling", b.whole, "Hyperscan", theirs.whole, theirs.whole/b.whole)
	}
}
