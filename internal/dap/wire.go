package dap

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/google/go-dap"
)

const maxRequest = 4 << 20

// A request is one from the editor, or with err set, what came in place of one.
type request struct {
	Seq       int             `json:"seq"`
	Type      string          `json:"type"`
	Command   string          `json:"command"`
	Arguments json.RawMessage `json:"arguments"`

	// Of a response:
	Success bool   `json:"success"`
	Message string `json:"message"`

	err error
}

// readRequest fails only when the input has ended. Unlike go-dap's reader, it finds the next header after a bad one.
func readRequest(in *bufio.Reader) (r request, err error) {
	length, junk := -1, false
	for {
		line, err := in.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return r, err
		}
		text := strings.ToLower(strings.TrimSpace(string(line)))
		if text == "" && (junk || length >= 0) {
			break
		}
		if _, digits, ok := strings.Cut(text, "content-length:"); ok {
			if length, err = strconv.Atoi(strings.TrimSpace(digits)); err != nil {
				length = -1
			}
		}
		junk = junk || text != ""
	}
	switch {
	case length < 0:
		return request{err: errors.New("a message needs a Content-Length header")}, nil
	case length > maxRequest:
		_, err := in.Discard(length)
		return request{err: fmt.Errorf("a request may have at most %d bytes", maxRequest)}, err
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(in, body); err != nil {
		return r, err
	}
	if err := json.Unmarshal(body, &r); err != nil {
		r.err = fmt.Errorf("malformed request: %w", err)
	} else if r.Type != "request" {
		r.err = fmt.Errorf("expected a request, not a message of type %q", r.Type)
	}
	return r, nil
}

// An object is a message, or a part of one.
type object = map[string]any

// A wire sends messages to the editor, from any goroutine.
type wire struct {
	mu  sync.Mutex
	out io.Writer
	seq int
}

func (w *wire) send(message object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seq++; message["body"] == nil {
		delete(message, "body")
	}
	message["seq"] = w.seq
	if data, err := json.Marshal(message); err == nil {
		_ = dap.WriteBaseMessage(w.out, data) // an editor that has gone closes our input too
	}
}

func (w *wire) event(name string, body any) {
	w.send(object{"type": "event", "event": name, "body": body})
}

func (w *wire) respond(r request, body any, err error) {
	message := object{"type": "response", "request_seq": r.Seq, "command": r.Command, "success": err == nil, "body": body}
	if err != nil {
		text := explain(err)
		message["message"] = text
		message["body"] = dap.ErrorResponseBody{Error: &dap.ErrorMessage{Id: 1, Format: "{_text}", Variables: map[string]string{"_text": text},
			ShowUser: r.Command == "launch" || r.Command == "attach"}}
	}
	w.send(message)
}

func (w *wire) print(category, text string) {
	w.event("output", dap.OutputEventBody{Category: category, Output: text})
}

// An output turns what is written to it into events, and never splits a character between two.
type output struct {
	*wire
	category string
	held     []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.held = append(o.held, p...)
	n := len(o.held)
	for i := max(n-utf8.UTFMax+1, 0); i < n; i++ {
		if !utf8.FullRune(o.held[i:]) {
			n = i
		}
	}
	if n > 0 {
		o.print(o.category, string(o.held[:n]))
	}
	o.held = o.held[n:]
	return len(p), nil
}
