//go:build linux && amd64

package ptrace

import (
	"bytes"
	"os"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// A comparison finds the words in which two processes differ.
type comparison struct {
	both     [2]*process
	pagemaps [2]*os.File
	data     [2][]byte
	skip     []target.Range
	limit    int
	words    []uint64
}

const comparedAtOnce = 64 // pages, which stay in the cache

// Differences implements target.Original.
func (p *process) Differences(other target.Original, skip []target.Range, limit int) (words []uint64, err error) {
	c := &comparison{both: [2]*process{p, other.(*process)}, skip: skip, limit: limit}
	for i, q := range c.both {
		if c.pagemaps[i], err = q.pagemap(); err != nil {
			return nil, err
		}
		defer c.pagemaps[i].Close() //nolint:errcheck // it was only read
	}
	regions, err := p.Regions()
	if err != nil {
		return nil, err
	}
	for _, m := range regions {
		if !mayDiffer(m) {
			continue
		}
		if err := c.compareMapping(m); err != nil {
			return nil, err
		}
	}
	return c.words, nil
}

// mayDiffer reports whether the program can change a mapping now, or another process can.
func mayDiffer(m target.Mapping) bool {
	return m.Write || m.Shared && !m.Installed()
}

// compareMapping compares the pages that either process has used.
func (c *comparison) compareMapping(m target.Mapping) (err error) {
	var used [2][]target.Range
	for i := 0; i < len(used) && len(c.words) < c.limit; i++ {
		if used[i], err = findPages(c.pagemaps[i], areTouched, m.Range()); err != nil {
			return err
		}
	}
	for _, r := range union(used[0], used[1]) {
		for at, end := r.Addr, r.Addr+r.Size; at < end && len(c.words) < c.limit; at += comparedAtOnce * target.PageSize {
			if err := c.compare(at, int(min(comparedAtOnce, (end-at)/target.PageSize))); err != nil {
				return err
			}
		}
	}
	return nil
}

// compare compares some pages, unless they are one page since a fork.
func (c *comparison) compare(addr uint64, pages int) error {
	const present, frame = 1 << 63, 1<<55 - 1 // only root is told the frame
	var entries [2][]uint64
	for i := range entries {
		var err error
		if entries[i], err = pageEntries(c.pagemaps[i], addr, pages); err != nil {
			return err
		}
	}
	worthReading := func(page int) bool {
		a, b := entries[0][page], entries[1][page]
		return a&b&present == 0 || a&frame == 0 || a&frame != b&frame
	}
	for page := 0; page < pages; page++ {
		first := page
		for page < pages && worthReading(page) {
			page++
		}
		if page > first {
			at := addr + uint64(first)*target.PageSize
			c.read(0, at, entries[0][first:page])
			c.read(1, at, entries[1][first:page])
			c.compareBytes(at)
		}
	}
	return nil
}

// read fetches some pages of one of the two. A page that is missing counts as zeros.
func (c *comparison) read(which int, addr uint64, entries []uint64) {
	const exclusive = 1 << 56
	p, size := c.both[which], len(entries)*target.PageSize
	data := slices.Grow(c.data[which][:0], size)[:size]
	c.data[which] = data
	peek := p.Peek
	if slices.ContainsFunc(entries, func(entry uint64) bool { return entry&exclusive == 0 }) {
		peek = p.peekShared
	}
	for done := 0; done < size; done += target.PageSize {
		done += peek(addr+uint64(done), data[done:])
		clear(data[done:min(done+target.PageSize, size)])
	}
}

func (c *comparison) compareBytes(addr uint64) {
	a, b := c.data[0], c.data[1]
	if bytes.Equal(a, b) {
		return
	}
	for i := 0; i < len(a) && len(c.words) < c.limit; i += 8 {
		word := addr + uint64(i)
		if !bytes.Equal(a[i:i+8], b[i:i+8]) && !slices.ContainsFunc(c.skip, func(r target.Range) bool { return r.Overlaps(word, 8) }) {
			c.words = append(c.words, word)
		}
	}
}
