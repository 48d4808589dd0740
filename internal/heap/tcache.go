package heap

import (
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// A tcacheLayout is that of a thread's cache, which is itself a chunk: a count for each bin, and then the bins' lists.
type tcacheLayout struct {
	bins, countSize uint64
	countsDown      bool // a count is of the room that is left
}

// tcacheLayouts are those of glibc from 2.42, from 2.30 and from 2.26.
var tcacheLayouts = []tcacheLayout{{76, 2, true}, {64, 2, false}, {64, 1, false}}

// smallBins is how many of the bins hold chunks of one size each.
const smallBins = 64

// newestKnown is the latest release of glibc, 2.N, whose layouts are known.
const newestKnown = 43

// tcaches marks the chunks in each thread's cache, and reports whether there is any cache.
func (r *reader) tcaches() (found bool) {
	w := r.word
	for at, c := range r.Chunks {
		for _, l := range tcacheLayouts {
			// It gets more than it asks for if the rest of a free chunk would be too small to use.
			least := (l.bins*(l.countSize+w)+w+r.align-1)&^(r.align-1) - w
			if c.State != Used || c.Size < least || c.Size > least+2*r.align {
				continue
			}
			first := at == 0 || r.Chunks[at-1].Addr+r.Chunks[at-1].Size+w != c.Addr
			found = r.tcache(c.Addr, l, first && c.Size == least) || found
		}
	}
	return found
}

// tcache marks the chunks of the cache at an address, if that is one. The first chunk of an arena is likely to be.
func (r *reader) tcache(addr uint64, l tcacheLayout, likely bool) bool {
	heads, counts := addr+l.bins*l.countSize, make([]uint64, l.bins)
	for i := range l.bins {
		counts[i] = r.sized(addr+i*l.countSize, l.countSize)
	}
	if l.countsDown {
		var room uint64
		for _, left := range counts {
			room = max(room, left)
		}
		for i := range counts {
			counts[i] = room - counts[i]
		}
		likely = room > 0
	}
	right, wrong := 0, 0
	for i, n := range counts {
		head, size := r.at(heads+uint64(i)*r.word), 3*r.word+uint64(i)*r.align
		if next := r.exactly(head); n > 0 && next != nil && (next.Size == size || i >= smallBins) {
			right++
		} else if n > 0 || head != 0 {
			wrong++
		}
	}
	// The only list in use may be the damaged one.
	if wrong > 1 || right == 0 && !likely {
		return false
	}
	for i, n := range counts {
		r.chain(heads+uint64(i)*r.word, 0, n, Tcache)
	}
	return true
}

// release returns the N of glibc 2.N, as the library's own banner has it, or 0.
func (r *reader) release() int {
	banner := regexp.MustCompile(`release version 2\.(\d+)`)
	for _, m := range r.maps {
		if name := filepath.Base(m.Path); m.Write || !strings.HasPrefix(name, "libc.so") && !strings.HasPrefix(name, "libc-") {
			continue
		}
		data := make([]byte, min(m.End-m.Start, 16<<20))
		if r.mem.Read(m.Start, data) != nil {
			continue
		}
		if match := banner.FindSubmatch(data); match != nil {
			minor, _ := strconv.Atoi(string(match[1])) // digits
			return minor
		}
	}
	return 0
}
