//go:build linux && amd64

package ptrace

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// Fork implements target.Recorder.
func (p *process) Fork() (target.Recorder, error) {
	t, err := p.helper()
	if err != nil {
		return nil, err
	}
	t.unpin()
	c, err := t.orphan()
	if err == nil {
		err = c.standIn(t)
	}
	if err != nil {
		if c != nil {
			err = errors.Join(err, c.Close())
		}
		return nil, fmt.Errorf("cannot make a checkpoint: %w", err)
	}
	return c, nil
}

// standIn turns a new clone into a copy of the process of thread t.
func (p *process) standIn(t *thread) error {
	original, own := t.process, p.threads[0]
	p.standsIn, p.syscallAt = original.Pid(), original.syscallAt
	own.raw, own.fetched, own.dirty = t.raw, true, true
	if own.raw.Orig_rax = math.MaxUint64; t.passed == t.raw.Rip {
		own.passed = t.passed
	}
	if original.standsIn != 0 {
		return nil
	}
	p.closeFiles()
	return p.unshare()
}

// unshare replaces each shared mapping with a private copy.
func (p *process) unshare() error {
	regions, err := p.regions()
	room := uint64(maxSharedCopy)
	for _, m := range regions {
		size := m.End - m.Start
		if !m.Shared {
			continue
		}
		if size > room {
			return fmt.Errorf("the program has more than %d MB of shared mappings", maxSharedCopy>>20)
		}
		data := make([]byte, size)
		n, _ := p.mem.ReadAt(data, int64(m.Start)) // the file may end before the mapping does
		_, err := p.Syscall(unix.SYS_MMAP, m.Start, size, protection(m), unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED, math.MaxUint64, 0)
		if err = cmp.Or(err, p.writeRaw(m.Start, data[:n])); err != nil {
			return err
		}
		room -= size
	}
	return err
}

// Resident implements target.Recorder.
func (p *process) Resident() int64 {
	kb, _ := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(status(p.member(), "RssAnon"), "kB")), 10, 64)
	return kb << 10
}

// Differences implements target.Recorder. It leaves out the stack below the red zone.
func (p *process) Differences(other target.Recorder, limit int) (words []uint64, err error) {
	const batch = 256
	both := [2]*process{p, other.(*process)}
	var maps [2]*os.File
	for i, q := range both {
		if maps[i], err = os.Open(procPath(q.pid, "pagemap")); err != nil {
			return nil, err
		}
		defer maps[i].Close() //nolint:errcheck // it was only read
	}
	t, err := p.only()
	if err != nil {
		return nil, err
	}
	regions, err := p.Mappings()
	data := [2][]byte{make([]byte, batch*target.PageSize), make([]byte, batch*target.PageSize)}
	for _, m := range regions {
		if sp := t.raw.Rsp - uint64(p.arch.RedZone); m.Path == "[stack]" && sp-m.Start < m.End-m.Start {
			m.Start = sp &^ 7
		}
		for at := m.Start; m.Write && at < m.End && len(words) < limit; {
			size := min(m.End-at, batch*target.PageSize-at%target.PageSize)
			if touched(maps[0], at, size) || touched(maps[1], at, size) {
				for i, q := range both {
					n, _ := q.mem.ReadAt(data[i][:size], int64(at)) // what is missing counts as zeros
					clear(data[i][n:size])
				}
				words = appendDifferences(words, at, data[0][:size], data[1][:size], limit)
			}
			at += size
		}
	}
	return words, err
}

func appendDifferences(words []uint64, addr uint64, a, b []byte, limit int) []uint64 {
	if !bytes.Equal(a, b) {
		for i := 0; i < len(a) && len(words) < limit; i += 8 {
			if !bytes.Equal(a[i:i+8], b[i:i+8]) {
				words = append(words, addr+uint64(i))
			}
		}
	}
	return words
}

// touched reports whether any page of a range is in memory or in swap.
func touched(pagemap *os.File, addr, size uint64) bool {
	entries := make([]byte, 8*((addr%target.PageSize+size+target.PageSize-1)/target.PageSize))
	if _, err := pagemap.ReadAt(entries, int64(8*(addr/target.PageSize))); err != nil {
		return true
	}
	for ; len(entries) > 0; entries = entries[8:] {
		if binary.LittleEndian.Uint64(entries)>>62 != 0 {
			return true
		}
	}
	return false
}
