package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/template"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/cqct/cqct/internal/testbed"
)

var (
	racePrograms = flag.Int("races", 6, "write this many racy programs")
	raceSeed     = flag.Uint64("raceseed", 24, "the seed of those programs")
	raceMended   = flag.Int("mended", 4, "give each mended program this many tries")
	raceNatively = flag.Int("natively", 0, "also run each racy program this often by itself, and 20 times under ThreadSanitizer if -tsan is given")
	raceTsan     = flag.Bool("tsan", false, "see -natively")
)

// A racer is a program of testdata/races.txtar. The exported fields are for its template.
type racer struct {
	Workers, Rounds, Padding, Stagger int
	Culprit, When                     int // the worker and the round that take a rare path
	OnHeap, Noisy                     bool

	variant         txtar.File
	compiler, level string
	recorded        bool // it is run by record, and not by check
	source, sound   string
}

func newRacer(t *testing.T, archive *txtar.Archive, number int) *racer {
	const kinds = 6
	random, variants := rand.New(rand.NewPCG(*raceSeed, uint64(number))), archive.Files[1:]
	each := len(variants) / kinds
	r := &racer{Workers: 2 + random.IntN(3), Rounds: 5 + random.IntN(25), Padding: 1 + random.IntN(90), Stagger: 300_000 + random.IntN(300_000),
		OnHeap: random.IntN(2) == 0, Noisy: random.IntN(2) == 0, recorded: random.IntN(3) == 0,
		variant:  variants[number%kinds*each+number/kinds%each],
		compiler: []string{"gcc", "clang"}[random.IntN(2)], level: []string{"-O0", "-O2"}[random.IntN(2)]}
	r.Culprit, r.When = random.IntN(r.Workers), random.IntN(r.Rounds)
	all := template.Must(template.Must(template.New("").Parse(string(archive.Files[0].Data))).Parse(string(r.variant.Data)))
	fill := func(name string) string {
		var text strings.Builder
		if err := all.ExecuteTemplate(&text, name, r); err != nil {
			t.Fatal(err)
		}
		return text.String()
	}
	r.source, r.sound = fill(""), fill("sound")
	if !r.OnHeap {
		r.sound = strings.ReplaceAll(r.sound, "S->", "shared.")
	}
	return r
}

func (r *racer) build(t *testing.T, dir, name string, flags ...string) string {
	if err := os.WriteFile(filepath.Join(dir, "racer.c"), []byte(r.source), 0o644); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, dir, append([]string{r.compiler, "-g", "-w", r.level, "-pthread", "racer.c", "-o", name}, flags...)...)
	return filepath.Join(dir, name)
}

type raceReport struct {
	Seed      *uint64
	Tries     int
	Confirmed bool   `json:"race_confirmed"`
	Note      string `json:"race_note"`
	Race      []struct {
		Thread, Line int
		Access       string
	}
	Triage *struct{ Cause string }

	text   string
	status int
}

func (r *racer) try(t *testing.T, program string, flags ...string) (report raceReport) {
	args := []string{"check", "--at", "done", "-e", r.sound}
	if r.recorded {
		args = []string{"record", "-o", program + ".cqr"}
	}
	var complaints bytes.Buffer
	cmd := exec.Command("cqct", slices.Concat(args, flags, []string{"--json", "--", program})...)
	cmd.Stderr = &complaints
	out, _ := cmd.Output() // its status is kept
	if err := json.Unmarshal(out, &report); err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd.Args, err, out, &complaints)
	}
	report.text, report.status = string(out), cmd.ProcessState.ExitCode()
	return report
}

// namesTheRace reports whether a report has two threads, a write, and no line but those that race.
func (r *racer) namesTheRace(report raceReport) bool {
	lines, threads, writes := strings.Split(r.source, "\n"), map[int]bool{}, false
	for _, a := range report.Race {
		if a.Line == 0 || !strings.Contains(lines[a.Line-1], "/* race */") {
			return false
		}
		threads[a.Thread], writes = true, writes || a.Access == "write"
	}
	deadlocks := strings.HasPrefix(r.variant.Name, "order/")
	return report.Confirmed && len(threads) >= 2 && writes && deadlocks == (report.Triage != nil && report.Triage.Cause == "deadlock")
}

// failures runs a program by itself, and returns how often it fails or hangs.
func failures(program string, runs int, env ...string) (n int) {
	for range runs {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		cmd := exec.CommandContext(ctx, "setarch", "-R", program) // ThreadSanitizer cannot run in every random layout
		cmd.Env = append(os.Environ(), env...)
		if cmd.Run() != nil {
			n++
		}
		cancel()
	}
	return n
}

// A raceTally sums up the programs.
type raceTally struct {
	sync.Mutex
	counts map[string]int
}

func (c *raceTally) add(what string, n int) {
	c.Lock()
	defer c.Unlock()
	c.counts[what] += n
}

func (c *raceTally) addIf(what string, holds bool) {
	if holds {
		c.add(what, 1)
	}
}

// TestRaces provokes the races of programs that seldom fail by themselves. Nine in ten must be found in 20 tries, with their lines.
func TestRaces(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "clang")
	archive, err := txtar.ParseFile("testdata/races.txtar")
	if err != nil {
		t.Fatal(err)
	}
	tally := &raceTally{counts: map[string]int{}}
	t.Cleanup(func() {
		t.Log(tally.counts)
		if named, all := tally.counts["named"], tally.counts["programs"]; named*10 < all*9 {
			t.Errorf("the race was found and named in only %d of %d programs", named, all)
		}
	})
	for number := range *racePrograms {
		r := newRacer(t, archive, number)
		t.Run(fmt.Sprintf("%d-%s-%s%s", number, strings.ReplaceAll(r.variant.Name, "/", "-"), r.compiler, r.level), func(t *testing.T) {
			t.Parallel()
			r.test(t, tally)
		})
	}
}

func (r *racer) test(t *testing.T, tally *raceTally) {
	dir := t.ArtifactDir()
	program := r.build(t, dir, "racy")
	native := failures(program, *raceNatively)
	if native*50 >= max(*raceNatively, 1) {
		tally.add("left out, since they fail too often by themselves", 1)
		t.Skipf("it fails in %d of %d runs by itself", native, *raceNatively)
	}
	tally.add("programs", 1)
	tally.add("native failures", native)
	tally.addIf("failed natively at all", native > 0)
	if *raceTsan {
		withGcc := *r // whose package has the sanitizer's library
		withGcc.compiler = "gcc"
		sanitized := withGcc.build(t, dir, "sanitized", "-fsanitize=thread")
		found := false
		for try := 0; try < 20 && !found; try++ {
			found = failures(sanitized, 1, "TSAN_OPTIONS=atexit_sleep_ms=0 symbolize=0") > 0
		}
		tally.addIf("found by ThreadSanitizer", found)
	}
	if *raceMended > 0 {
		if mended := r.try(t, r.build(t, dir, "mended", "-DMENDED"), "--tries", fmt.Sprint(*raceMended)); mended.status != 0 || mended.Seed != nil {
			t.Errorf("the mended program fails: %s", mended.text)
		}
	}
	report := r.try(t, program, "--tries", "20")
	if report.Seed == nil {
		t.Log("it was not found")
		return
	}
	tally.add("found", 1)
	tally.add("tries", report.Tries)
	tally.addIf("named", r.namesTheRace(report))
	if !r.namesTheRace(report) {
		t.Logf("its lines are not named: %v %s", report.Race, report.Note)
	}
	again := r.try(t, program, "--seed", fmt.Sprint(*report.Seed))
	if report.status == 0 || again.Seed == nil || again.status != report.status {
		t.Errorf("status %d does not repeat from seed %d: %s", report.status, *report.Seed, again.text)
	}
}
