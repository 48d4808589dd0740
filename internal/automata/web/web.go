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
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/cqct/cqct/internal/automata"
	"github.com/cqct/cqct/internal/automata/debugger"
)

//go:embed page/index.html page/style.css page/debugger.js
var page embed.FS

// Serve serves a session until the process ends, after telling ready the page's address. Port 0 is any that is free.
func Serve(s *debugger.Session, source Source, port int, ready func(address string)) error {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	h := newHandler(s, source, rand.Text())
	ready(fmt.Sprintf("http://%s/%s/", listener.Addr(), h.token))
	return (&http.Server{Handler: h, ReadHeaderTimeout: time.Minute}).Serve(listener)
}

type handler struct {
	token   string
	mu      sync.Mutex
	session *debugger.Session
	version int // counts the changes that a page would show
	edition int // counts the reloads

	source                       Source
	program                      *automata.Program // the last that compiled
	programStamp, inputStamp     stamp
	programProblem, inputProblem string
}

func newHandler(s *debugger.Session, source Source, token string) *handler {
	return &handler{token: token, session: s, edition: 1, source: source, program: s.Program, programStamp: stampOf(source.Files...), inputStamp: stampOf(s.Input)}
}

// isLoopback reports whether a Host header names this machine. Any port will do, since ssh may forward another.
// A page of another site can have its own name resolve to loopback, but must still send that name.
func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return strings.EqualFold(name, "localhost") || net.ParseIP(name).IsLoopback()
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, name, slash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case !isLoopback(r.Host):
		http.Error(w, "this page is served only as 127.0.0.1 or localhost", http.StatusForbidden)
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
	case name == "version":
		w.Header().Set("Cache-Control", "no-store")
		_, _ = fmt.Fprint(w, h.currentVersion())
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
	// What the page was last told.
	Offset  int64 `json:"offset"`
	Edition int   `json:"edition"`
}

// currentVersion is what an idle page polls, to learn of edits and of other tabs. It is -1 if a reload is due.
func (h *handler) currentVersion() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stale() {
		return -1
	}
	return h.version
}

// answer does what the page asks. The page ends a long run by dropping the request.
func (h *handler) answer(ctx context.Context, q request) *view {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reload(ctx)
	s := h.session
	v := &view{Edition: h.edition, Problems: h.problems()}
	before := s.Offset()
	switch {
	case q.Edition != h.edition:
		v.Program, v.Input, v.Source = s.Program.File, s.Input, s.Program.Source
		if q.Op != "open" {
			v.Notice = "Reloaded"
		}
	case q.Offset != before:
		v.Notice = "Moved in another tab, which shares this position"
	}
	if q.Op != "look" && q.Op != "open" && q.Op != "why" {
		h.version++
	}
	v.Version = h.version
	if err := v.perform(ctx, s, q); err != nil {
		v.Error = err.Error()
	}
	if err := v.fill(ctx, s, q, s.Offset() != q.Offset || q.Op == "open" || q.Op == "seek"); err != nil {
		v.Error = err.Error()
	}
	return v
}

// problems lists what is wrong with the files, whatever the offset.
func (h *handler) problems() (all []debugger.Sentence) {
	for _, text := range []string{h.programProblem, h.inputProblem} {
		if text != "" {
			all = append(all, debugger.Sentence{Offset: -1, Text: text})
		}
	}
	p := h.session.Program
	for _, f := range p.Flaws {
		all = append(all, debugger.Sentence{Offset: -1, Line: f.Line, Text: p.Place(f.Line) + ": " + f.Text})
	}
	return all
}

func (v *view) perform(ctx context.Context, s *debugger.Session, q request) (err error) {
	direction := int64(1)
	if q.N < 0 {
		direction = -1
	}
	switch q.Op {
	case "look", "open":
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
