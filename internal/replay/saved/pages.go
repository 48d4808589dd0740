package saved

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"slices"
	"sort"
)

// An extent is some pages in a row of a file or of memory, which are stored in a row too. Pages that are in none are zeros.
type extent struct {
	at, count uint64
	page      uint64 // the number of the first among those stored
}

// A pageWriter stores each distinct page once. It knows them by 128 bits of hash, whose seeds no program can know.
type pageWriter struct {
	out     func(first uint64, pages []byte)
	seeds   [2]maphash.Seed
	known   map[[2]uint64]uint64
	waiting []byte
}

var zeroPage [pageSize]byte

func newPageWriter(out func(first uint64, pages []byte)) *pageWriter {
	return &pageWriter{out: out, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, known: map[[2]uint64]uint64{}}
}

// add stores some data, which starts at a page that is past those in a list, and returns the list with it.
func (w *pageWriter) add(list []extent, at uint64, data []byte) []extent {
	for page := range slices.Chunk(data, pageSize) {
		if len(page) < pageSize {
			page = append(page, zeroPage[len(page):]...)
		}
		if !bytes.Equal(page, zeroPage[:]) {
			list = extend(list, at, w.number(page))
		}
		at++
	}
	return list
}

func extend(list []extent, at, page uint64) []extent {
	if len(list) > 0 {
		if last := &list[len(list)-1]; last.at+last.count == at && last.page+last.count == page {
			last.count++
			return list
		}
	}
	return append(list, extent{at, 1, page})
}

func (w *pageWriter) number(page []byte) uint64 {
	hash := [2]uint64{maphash.Bytes(w.seeds[0], page), maphash.Bytes(w.seeds[1], page)}
	if n, stored := w.known[hash]; stored {
		return n
	}
	n := uint64(len(w.known))
	w.known[hash] = n
	if w.waiting == nil {
		w.waiting = make([]byte, 0, pagesInPart*pageSize)
	}
	w.waiting = append(w.waiting, page...)
	if len(w.waiting) == pagesInPart*pageSize {
		w.flush()
	}
	return n
}

// flush must come before a part that refers to the pages.
func (w *pageWriter) flush() {
	if w.waiting != nil {
		w.out(uint64(len(w.known)-len(w.waiting)/pageSize), w.waiting)
		w.waiting = nil
	}
}

// A pageReader has the parts that hold a file's pages.
type pageReader struct {
	run   *Run
	parts []part
	count uint64

	held *part // whose payload is in data
	data []byte
}

// each calls put with the pieces of some extents, by their offsets in bytes. It goes in the file's order, so that each part is unpacked once.
func (r *pageReader) each(list []extent, put func(offset uint64, data []byte) error) error {
	var pieces []extent
	for _, x := range list {
		for x.count > 0 {
			p := r.partOf(x.page)
			n := min(x.count, p.First+uint64(p.Count)-x.page)
			pieces = append(pieces, extent{x.at, n, x.page})
			x = extent{x.at + n, x.count - n, x.page + n}
		}
	}
	slices.SortFunc(pieces, func(a, b extent) int { return cmp.Compare(a.page, b.page) })
	for _, x := range pieces {
		p := r.partOf(x.page)
		if p != r.held {
			data, err := r.run.payload(p)
			if err != nil {
				return err
			}
			r.held, r.data = p, data
		}
		if err := put(x.at*pageSize, r.data[(x.page-p.First)*pageSize:][:x.count*pageSize]); err != nil {
			return err
		}
	}
	return nil
}

func (r *pageReader) partOf(page uint64) *part {
	return &r.parts[sort.Search(len(r.parts), func(i int) bool { return r.parts[i].First > page })-1]
}

// bytes returns something of a size, which its extents are within.
func (r *pageReader) bytes(list []extent, size int) ([]byte, error) {
	all := make([]byte, size)
	return all, r.each(list, func(offset uint64, data []byte) error {
		copy(all[offset:], data)
		return nil
	})
}

func pagesIn(size uint64) uint64 { return (size + pageSize - 1) / pageSize }
