package kernel

import "fmt"

// A Message is a record of the kernel's log.
type Message struct {
	Nanoseconds uint64
	Level       int
	Text        string
}

// Log returns the messages that the ring buffer still has, oldest first, or as many as could be read. It needs no types: VMCOREINFO gives the layout.
func (k *Kernel) Log() (all []Message, _ error) {
	const idMask, committed, finalized = 1<<62 - 1, 1, 2
	err := attempt(func() {
		offset := func(member string) uint64 { return k.number("OFFSET(" + member + ")") }
		ring := k.uint(k.number("SYMBOL(prb)"), 8)
		descs, texts := ring+offset("printk_ringbuffer.desc_ring"), ring+offset("printk_ringbuffer.text_data_ring")
		count, size := uint64(1)<<(k.uint(descs+offset("prb_desc_ring.count_bits"), 4)&31), uint64(1)<<(k.uint(texts+offset("prb_data_ring.size_bits"), 4)&31)
		tail, head := k.uint(descs+offset("prb_desc_ring.tail_id"), 8), k.uint(descs+offset("prb_desc_ring.head_id"), 8)
		if count > size || size > 1<<30 {
			fail("its ring claims %d records in %d bytes", count, size)
		}
		room := 2 * size // for text. Records do not overlap, unless they are damaged
		for n := range min((head-tail)&idMask+1, count) {
			id := (tail + n) & idMask
			desc := k.uint(descs+offset("prb_desc_ring.descs"), 8) + id%count*k.number("SIZE(prb_desc)")
			info := k.uint(descs+offset("prb_desc_ring.infos"), 8) + id%count*k.number("SIZE(printk_info)")
			if state := k.uint(desc+offset("prb_desc.state_var"), 8); state&idMask != id || state>>62 != committed && state>>62 != finalized {
				continue
			}
			length := offset("printk_info.text_len")
			m := Message{Nanoseconds: k.uint(info+offset("printk_info.ts_nsec"), 8), Level: int(k.uint(info+length+3, 1) >> 5)}
			span := desc + offset("prb_desc.text_blk_lpos")
			begin, next := k.uint(span+offset("prb_data_blk_lpos.begin"), 8), k.uint(span+offset("prb_data_blk_lpos.next"), 8)
			if begin&1 == 0 { // or it has no text
				if begin %= size; begin > next%size && next%size != 0 {
					begin = 0 // it would not fit at the end
				}
				const header = 8 // the record's id
				m.Text = string(k.bytes(k.uint(texts+offset("prb_data_ring.data"), 8)+begin+header, min(k.uint(info+length, 2), size-begin, room)))
				room -= uint64(len(m.Text))
			}
			all = append(all, m)
		}
	})
	if err != nil {
		err = fmt.Errorf("cannot read the kernel's log: %w", err)
	}
	return all, err
}
