package replay

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/replay/saved"
)

// An archive is a saved run that is being written, by the recordings of one or more processes. A failure to write disturbs none of them.
type archive struct {
	*saved.Writer
	warn func(string)
	err  error

	began time.Time
	spent time.Duration  // on checkpoints that were not needed
	known map[*byte]bool // the files whose debug info it has, and those that hold that
}

func newArchive(to io.Writer, warn func(string)) *archive {
	return &archive{Writer: saved.NewWriter(to), warn: warn, began: time.Now(), known: map[*byte]bool{}}
}

// note keeps the first error, and says at once that the rest is lost.
func (a *archive) note(err error) {
	if err == nil || a.err != nil {
		return
	}
	a.err = err
	if a.warn != nil {
		a.warn(fmt.Sprintf("the rest of the run is not saved: %v", err))
	}
}

func (a *archive) failed() bool {
	a.note(a.Err())
	return a.err != nil
}

// close leaves the file marked as cut short if anything is missing from it.
func (a *archive) close() error { return cmp.Or(a.Close(a.err == nil), a.err) }

// affords reports whether a checkpoint of so much memory can be written, with such ones taking a small part of the time.
func (a *archive) affords(resident int64) bool {
	const share, allowance, bytesPerMicrosecond = 20, 50 * time.Millisecond, 400
	cost := time.Duration(resident/bytesPerMicrosecond) * time.Microsecond
	return a.err == nil && a.spent+cost < allowance+time.Since(a.began)/share
}

// charge counts the time since some moment against that.
func (a *archive) charge(since time.Time) { a.spent += time.Since(since) }

func (a *archive) addModule(process int, m module) {
	a.File(process, m.File, m.loaded.File.Data)
	if a.known[&m.loaded.File.Data[0]] {
		return
	}
	a.known[&m.loaded.File.Data[0]] = true
	for _, f := range m.loaded.SeparateFiles() {
		if !a.known[&f.Data[0]] {
			a.known[&f.Data[0]] = true
			a.File(0, saved.File{Path: f.Path}, f.Data)
		}
	}
}

// A module is one that a recorded process has had.
type module struct {
	saved.File
	loaded *debuginfo.Module
}

// modules is all of those, since a saved run needs their files.
type modules struct {
	seen []module
	last []*debuginfo.Module
}

func (r *Recording) noteModules() {
	ms, now := &r.modules, r.t.Program.Modules()
	if r.rerun != nil || r.InPast() || slices.Equal(now, ms.last) {
		return
	}
	for i, m := range now {
		if m.File == nil || m.Path == "[vdso]" || slices.Contains(ms.last, m) {
			continue
		}
		added := module{saved.File{Path: m.Path, LoadedAs: m.LoadedAs, Program: r.t.Execs(), Low: m.Low, High: m.High, Executable: i == 0}, m}
		same := func(o module) bool { return o.File == added.File && &o.loaded.File.Data[0] == &m.File.Data[0] }
		if !slices.ContainsFunc(ms.seen, same) {
			ms.seen = append(ms.seen, added)
		}
	}
	ms.last = slices.Clone(now)
}
