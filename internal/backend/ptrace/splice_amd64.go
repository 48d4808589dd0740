//go:build linux && amd64

package ptrace

import (
	"encoding/binary"

	"github.com/cqct/cqct/internal/target"
)

func (t *thread) segmentBase() uint64 { return t.raw.Gs_base }

func (t *thread) setSegmentBase(base uint64) { t.raw.Gs_base, t.dirty = base, true }

// frame returns the address of the thread's frame for handlers.
func (t *thread) frame() uint64 { return t.process.shared + t.segmentBase() }

// frameWords returns the way to read the start of that frame.
func (t *thread) frameWords() func(offset int) uint64 {
	var header [target.FrameHeader]byte
	_ = t.process.readRaw(t.frame(), header[:]) // it has just been written
	return func(offset int) uint64 { return binary.LittleEndian.Uint64(header[offset:]) }
}

// returnFromHandler does what the end of a handler does.
func (t *thread) returnFromHandler(h *target.Handler) {
	const arithmetic, overflow = 0xd5, 1 << 11
	word := t.frameWords()
	if t.pc() >= h.At+uint64(h.Saved) {
		general, flags := t.fields(), word(target.FrameFlags)
		for _, n := range target.HandlerSaves {
			*general[n] = word(8 * n)
		}
		t.raw.Eflags = t.raw.Eflags&^(arithmetic|overflow) | flags>>8&arithmetic | flags&1*overflow
	}
	t.setPC(word(target.FrameBack))
}

// returnFromSplice puts the thread at the point of the program that a mark stands for.
func (t *thread) returnFromSplice(m target.Mark) {
	if m.Borrowed > 0 {
		word := t.frameWords()
		t.raw.Rax = word(target.FrameRAX)
		if m.Borrowed > 1 {
			t.raw.Rsp = word(target.FrameRSP)
		}
	}
	t.setPC(m.PC)
}
