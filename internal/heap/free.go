package heap

// exactly returns the chunk that malloc would give as addr, or nil.
func (r *reader) exactly(addr uint64) *Chunk {
	if c := r.Find(addr); c != nil && c.Addr == addr {
		return c
	}
	return nil
}

// chain marks a singly linked list whose links point skip bytes before what malloc gives.
// Since 2.32 a link is scrambled with its own address. Count is how many chunks it must have at least.
func (r *reader) chain(head, skip, count uint64, state State) {
	var before *Chunk
	at, n := head, uint64(0)
	for link := r.at(head); link != 0; n++ {
		c := r.exactly(link + skip)
		switch {
		case c == nil && len(r.Damage) > 0: // it may lie beyond the damage
			return
		case c == nil:
			r.damaged(at, before, "a %s list leads to %#x, which is no chunk", state, link+skip)
			return
		case c.State != Used:
			r.damaged(at, c, "the chunk at %#x was freed twice", c.Addr)
			return
		}
		c.State, before, at = state, c, c.Addr
		if link = r.at(at); link != 0 && r.exactly(link+skip) == nil {
			link ^= at >> 12
		}
	}
	if n < count {
		r.damaged(at, before, "a %s list ends after %d of its %d chunks", state, n, count)
	}
}

func (r *reader) freeLists(arena uint64) {
	w := r.word
	for head := arena + r.fastbins; head < arena+r.top; head += w {
		r.chain(head, 2*w, 0, Fastbin)
	}
	for i := range uint64(bins) {
		bin := arena + r.bins + 2*i*w - 2*w
		for at, n := bin, 0; n <= len(r.Chunks); n++ {
			next := r.at(at + 2*w)
			if r.at(next+3*w) != at {
				wrong, c := at+2*w, r.exactly(at+2*w)
				if following := r.exactly(next + 2*w); following != nil && following.State == Free {
					wrong, c = next+3*w, following
				}
				r.damaged(wrong, c, "a bin's list is broken: %#x leads to %#x, which does not lead back", at+2*w, next+2*w)
				break
			}
			if at = next; at == bin {
				break
			}
		}
	}
}
