package cluster

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
)

// simulated returns a job whose agents are real, and whose ranks are answered for by a function.
func simulated(t testing.TB, nodes, each int, answer func(rank int) string) *Job {
	j := &Job{silence: Silence, wake: make(chan struct{}, 1)}
	handlers := map[string]Handler{"ask": {Watches: true, Answer: func(v *Visit) ([]Answer, error) { return []Answer{{Output: answer(v.Rank)}}, nil }}}
	for i := range nodes {
		agent := &Agent{Handlers: handlers, pids: map[int]int{}}
		for rank := range each {
			agent.pids[i*each+rank] = 0
		}
		questions, to := io.Pipe()
		from, replies := io.Pipe()
		n := &node{host: fmt.Sprint("node", i), to: to, replies: make(chan reply, 16)}
		j.nodes = append(j.nodes, n)
		go j.listen(n, from)
		go func() { _ = agent.Serve(questions, replies, t.Context().Done()) }()
	}
	j.greet(j.nodes)
	return j
}

func ask(t testing.TB, j *Job, limit time.Duration) string {
	answers, err := j.Ask(Question{Kind: "ask", Limit: limit}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, a := range answers {
		lines = append(lines, fmt.Sprint(a.Ranks, " ", a.Output, a.Error))
	}
	return strings.Join(lines, "\n")
}

func oneOdd(rank int) string {
	if rank == 7 {
		return "99"
	}
	return "100"
}

// TestSameHost guards against taking the process ids of another node for ours.
func TestSameHost(t *testing.T) {
	for pair, want := range map[[2]string]bool{{"n1", "N1.east"}: true, {"n1.east.org", "n1"}: true, {"n1.east", "n1.west"}: false, {"n1", "n10"}: false,
		{"10.0.0.1", "10.0.0.12"}: false} {
		if sameHost(pair[0], pair[1]) != want {
			t.Errorf("%v: want %v", pair, want)
		}
	}
}

func TestTrafficGrowsWithAnswersAndNotRanks(t *testing.T) {
	few, many := simulated(t, 20, 5, oneOdd), simulated(t, 20, 500, oneOdd)
	if got := ask(t, many, time.Minute); got != "[0-6,8-9999] 100\n[7] 99" {
		t.Errorf("the answers are\n%s", got)
	}
	if ask(t, few, time.Minute); many.Received.Load() > 3*few.Received.Load() {
		t.Errorf("%d bytes came for 10,000 ranks, and %d for 100", many.Received.Load(), few.Received.Load())
	}
}

func TestStalledNodeIsNamed(t *testing.T) {
	j := simulated(t, 3, 2, oneOdd)
	j.silence, j.nodes[1].to = 1500*time.Millisecond, io.Discard
	if got := ask(t, j, time.Minute); got != "[0-1,4-5] 100\n[2-3] the agent on node1 did not answer within 1.5s" {
		t.Errorf("the answers are\n%s", got)
	}
}

func BenchmarkTenThousandRanks(b *testing.B) {
	j := simulated(b, 157, 64, oneOdd)
	for b.Loop() {
		ask(b, j, time.Minute)
	}
}
