package rsp

import (
	"io"
	"net"
	"strings"
	"testing"
)

// converse has a stub expect and say things in turn, while a request is made.
func converse(t *testing.T, script ...string) (string, error) {
	ours, theirs := net.Pipe()
	done := make(chan struct{})
	defer func() { _ = ours.Close(); <-done }()
	go func() {
		defer close(done)
		for i := 0; i < len(script); i += 2 {
			got := make([]byte, len(script[i]))
			if _, err := io.ReadFull(theirs, got); err != nil || string(got) != script[i] {
				t.Errorf("the stub got %q (%v), want %q", got, err, script[i])
			}
			if script[i+1] != "" {
				_, _ = theirs.Write([]byte(script[i+1]))
			}
		}
	}()
	return (&Conn{Stream: ours}).Ask("g")
}

func TestResends(t *testing.T) {
	reply, err := converse(t, "$g#67", "-", "$g#67", "+$OX#9a", "-", "$OK#9a", "+", "")
	if reply != "OK" || err != nil {
		t.Errorf("got %q, %v", reply, err)
	}
	var stubborn []string
	for range maxResends + 1 {
		stubborn = append(stubborn, "$g#67", "-")
	}
	if _, err := converse(t, stubborn...); err == nil || !strings.Contains(err.Error(), "too noisy") {
		t.Errorf("a stub that refuses everything gives %v", err)
	}
}
