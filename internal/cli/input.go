package cli

import (
	"io"
	"os"
	"strconv"
	"sync"

	"github.com/cqct/cqct/internal/show"
)

// A sameInput gives one run after another the same standard input. A pipe is read only as far as a run has wanted, and is kept in a file.
type sameInput struct {
	from  *os.File
	start int64 // of a regular file

	mu    sync.Mutex
	grown *sync.Cond
	spool *os.File // nil until it is needed
	size  int64
	ended bool
	asked bool // more is being read
}

func newSameInput(from *os.File) *sameInput {
	in := &sameInput{from: from}
	in.start, _ = from.Seek(0, io.SeekCurrent) // only a regular file's is used
	in.grown = sync.NewCond(&in.mu)
	return in
}

// next returns the input for a run, which the caller closes. What is typed on a terminal is for us, and for no run.
func (in *sameInput) next() (*os.File, error) {
	info, err := in.from.Stat()
	switch {
	case err != nil || show.IsTerminal(in.from):
		return os.Open(os.DevNull)
	case info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0:
		return in.pipe()
	}
	again, err := os.Open("/proc/self/fd/" + strconv.Itoa(int(in.from.Fd())))
	if err == nil && info.Mode().IsRegular() {
		_, err = again.Seek(in.start, io.SeekStart)
	}
	return again, err
}

func (in *sameInput) pipe() (_ *os.File, err error) {
	if in.spool == nil {
		if in.spool, err = os.CreateTemp("", "cqct-input"); err != nil {
			return nil, err
		}
		if err := os.Remove(in.spool.Name()); err != nil {
			return nil, err
		}
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		_, _ = io.Copy(w, &spoolReader{in: in}) // the run may end before its input does
		_ = w.Close()
	}()
	return r, nil
}

// A spoolReader reads the input from its start.
type spoolReader struct {
	in *sameInput
	at int64
}

func (r *spoolReader) Read(p []byte) (int, error) {
	in := r.in
	in.mu.Lock()
	defer in.mu.Unlock()
	for r.at == in.size && !in.ended {
		if !in.asked {
			in.asked = true
			go in.grow()
		}
		in.grown.Wait()
	}
	if r.at == in.size {
		return 0, io.EOF
	}
	n, err := in.spool.ReadAt(p[:min(int64(len(p)), in.size-r.at)], r.at)
	r.at += int64(n)
	return n, err
}

// grow waits for more of the input. If that cannot be kept, it ends there for every run.
func (in *sameInput) grow() {
	data := make([]byte, 1<<16)
	n, err := in.from.Read(data)
	in.mu.Lock()
	defer in.mu.Unlock()
	kept, unkept := in.spool.WriteAt(data[:n], in.size)
	in.size += int64(kept)
	in.ended, in.asked = in.ended || err != nil || unkept != nil, false
	in.grown.Broadcast()
}

func (in *sameInput) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.ended = true
	in.grown.Broadcast()
	_ = in.spool.Close() // it may never have been made
}
