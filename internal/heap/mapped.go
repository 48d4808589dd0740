package heap

import "math"

// mappedChunks finds the chunks that have mappings of their own, which the kernel may have joined to others.
// Large mappings are searched throughout only if malloc's own count shows that some chunk is missing.
func (r *reader) mappedChunks() {
	const patience = 4096
	found, gaveUp := r.searchMappings(patience, math.MaxInt)
	if gaveUp {
		if count := r.mappedCount(); count > len(found) {
			found, _ = r.searchMappings(math.MaxInt, count)
		}
	}
	r.Chunks = append(r.Chunks, found...)
}

// searchMappings returns at most so many mapped chunks. It gives up on a mapping after patience pages without one.
func (r *reader) searchMappings(patience, most int) (found []Chunk, gaveUp bool) {
	for _, m := range r.maps {
		if m.Path != "" || !m.Write || m.Shared {
			continue
		}
		at := m.Start
		for left := patience; at < m.End && left > 0 && len(found) < most; at, left = at+page, left-1 {
			c, end := r.mappedChunk(at, r.first(at))
			if end == 0 || end > m.End || r.Find(at) != nil {
				continue
			}
			found = append(found, r.aligned(at, c))
			at, left = end-page, patience
		}
		gaveUp = gaveUp || at < m.End
	}
	return found, gaveUp
}

// mappedCount returns n_mmaps of malloc's parameters, which are known by the default limit that follows it. It is 0 if they are not found.
// The members are the ints n_mmaps, n_mmaps_max, max_n_mmaps and no_dyn_threshold, and then the words mmapped_mem and max_mmapped_mem.
func (r *reader) mappedCount() int {
	const defaultLimit = 65536
	for _, m := range r.dataMappings() {
		for at := m.Start; at < m.End; at += 4 {
			if r.sized(at+4, 4) != defaultLimit {
				continue
			}
			count, greatest, fixed := r.sized(at, 4), r.sized(at+8, 4), r.sized(at+12, 4)
			totals := (at + 16 + r.word - 1) &^ (r.word - 1)
			size := r.at(totals)
			if count <= greatest && greatest <= defaultLimit && fixed <= 1 && size >= count*page && size <= r.at(totals+r.word) {
				return int(count)
			}
		}
	}
	return 0
}

// mappedChunk returns the chunk whose header is at an address, and the end of its mapping, which starts at base. That is 0 if there is no such chunk.
func (r *reader) mappedChunk(base, header uint64) (c Chunk, end uint64) {
	const hugePages = 1 // a flag in the offset
	head := r.at(header + r.word)
	size := head &^ flagBits
	switch end = header + size; {
	case head&flagBits != isMapped || r.at(header)&^hugePages != header-base || end <= header+2*r.word:
	case end%page == 0:
		return Chunk{header + 2*r.word, size - 2*r.word, Mapped}, end
	case (end+2*r.word)%page == 0: // since 2.43 the size leaves room for a header after it
		return Chunk{header + 2*r.word, size - r.word, Mapped}, end + 2*r.word
	}
	return c, 0
}

// aligned returns the chunk that memalign has made inside a mapped one, whose header it leaves behind; or else that one.
func (r *reader) aligned(base uint64, outer Chunk) Chunk {
	for alignment := 2 * r.align; alignment < outer.Size; alignment *= 2 {
		first := (outer.Addr + alignment - 1) &^ (alignment - 1)
		for _, addr := range []uint64{first, first + alignment} {
			if c, end := r.mappedChunk(base, addr-2*r.word); end != 0 && addr > outer.Addr && c.Addr+c.Size == outer.Addr+outer.Size {
				return c
			}
		}
	}
	return outer
}
