// Package web is the automata debugger's front end for a browser: one page, served on loopback behind a random token.
package web

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/cqct/cqct/internal/automata/debugger"
)

//go:embed page/index.html page/style.css page/debugger.js
var page embed.FS

// Serve serves a session until the process ends, after telling ready the page's address. Port 0 is any that is free.
func Serve(s *debugger.Session, port int, ready func(url string)) error {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	h := &handler{session: s, token: rand.Text()}
	ready(fmt.Sprintf("http://%s/%s/", listener.Addr(), h.token))
	return (&http.Server{Handler: h, ReadHeaderTimeout: time.Minute}).Serve(listener)
}

type handler struct {
	token   string
	mu      sync.Mutex
	session *debugger.Session
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, name, slash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case subtle.ConstantTimeCompare([]byte(token), []byte(h.token)) == 0:
		http.Error(w, "open the whole address that cqct printed", http.StatusForbidden)
	case !slash:
		http.Redirect(w, r, "/"+token+"/", http.StatusFound)
	case name == "api" && r.Method == http.MethodPost:
		var q request
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&q); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(h.answer(r.Context(), q)) // the page has gone, if this fails
	default:
		http.ServeFileFS(w, r, page, "page/"+cmp.Or(name, "index.html"))
	}
}

// A request is something to do, and the part of the input that the page shows.
type request struct {
	Op   string `json:"op"`
	N    int64  `json:"n"`
	Text string `json:"text"`
	From int64  `json:"from"`
	Rows int64  `json:"rows"`
}

// answer does what the page asks. The page ends a long run by dropping the request.
func (h *handler) answer(ctx context.Context, q request) *view {
	h.mu.Lock()
	defer h.mu.Unlock()
	s, v := h.session, &view{}
	before := s.Offset()
	if err := v.perform(ctx, s, q); err != nil {
		v.Error = err.Error()
	}
	if err := v.fill(ctx, s, q, s.Offset() != before || q.Op == "open" || q.Op == "seek"); err != nil {
		v.Error = err.Error()
	}
	return v
}

func (v *view) perform(ctx context.Context, s *debugger.Session, q request) (err error) {
	direction := int64(1)
	if q.N < 0 {
		direction = -1
	}
	switch q.Op {
	case "look":
	case "open":
		v.Program, v.Input, v.Source = s.Program.File, s.Input, s.Program.Source
	case "seek":
		err = s.Seek(ctx, q.N)
	case "step":
		_, err = s.Step(ctx, q.N)
	case "continue":
		_, err = s.Continue(ctx, direction)
	case "report":
		_, err = s.NextReport(ctx, direction)
	case "break":
		_, err = s.Break(q.Text)
	case "delete":
		err = s.Remove(int(q.N))
	case "why":
		v.Explanation, err = explain(ctx, s, q.Text)
	default:
		err = fmt.Errorf("there is no operation %q", q.Op)
	}
	return err
}

// explain says why there is a report at the present offset, or why there is none.
func explain(ctx context.Context, s *debugger.Session, id string) ([]debugger.Sentence, error) {
	if report, err := s.FindReport(ctx, s.Offset(), id); err == nil {
		path, err := s.Why(ctx, report)
		return s.TellPath(path), err
	}
	miss, err := s.WhyNot(ctx, s.Offset())
	if err != nil {
		return nil, err
	}
	return s.TellMiss(miss), nil
}
