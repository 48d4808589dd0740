package heap

// mappedChunks finds the chunks that have mappings of their own, which the kernel may have joined to others.
func (r *reader) mappedChunks() {
	const patience = 4096 // pages without a chunk
	var found []Chunk
	for _, m := range r.maps {
		if m.Path != "" || !m.Write || m.Shared {
			continue
		}
		for at, left := m.Start, patience; at < m.End && left > 0; at, left = at+page, left-1 {
			c, end := r.mappedChunk(at, r.first(at))
			if end == 0 || end > m.End || r.Find(at) != nil {
				continue
			}
			found = append(found, r.aligned(at, c))
			at, left = end-page, patience
		}
	}
	r.Chunks = append(r.Chunks, found...)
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
