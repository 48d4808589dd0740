//go:build linux && amd64

package ptrace

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// undoAll undoes the changes of some kinds. It goes on after a failure, so that as little as possible is left.
func (p *process) undoAll(kinds ...changeKind) (err error) {
	for _, kind := range kinds {
		for _, c := range p.journal.list(kind) {
			err = errors.Join(err, ignoreGone(p.undo(c)))
		}
	}
	return err
}

// undoJournal undoes every change.
func (p *process) undoJournal() (err error) {
	for kind := range changeKinds {
		err = errors.Join(err, p.undoAll(kind))
	}
	return err
}

// undo undoes a change, unless it is nil, and strikes it. One that cannot be undone stays in the journal.
func (p *process) undo(c *change) error {
	if c == nil {
		return nil
	}
	if err := p.reverse(c); err != nil {
		return err
	}
	p.journal.strike(c.kind, c.place)
	return nil
}

func (p *process) reverse(c *change) error {
	t := p.tracer.threads[c.tid]
	switch {
	case c.kind == pinning:
		p.tracer.release(t, c.words)
		return nil
	case c.kind == proxyProcess:
		p.endProxy(c)
		return nil
	case !p.usable() || c.tid != 0 && (t == nil || t.state == dead):
		return nil
	}
	switch c.kind {
	case redirection:
		t.setArguments([6]uint64(c.words))
	case briefMask, heldSignals:
		return ignoreGone(t.setMask(c.words[0]))
	case debugging:
		return t.clearDebugRegs()
	case dispatch:
		return ignoreGone(t.stopDispatch(c.words[0]))
	case stepTrap, breakCode, spliceJump, agentSite:
		return p.restoreCode(c)
	case overlay:
		return p.Write(c.addr, c.before)
	case semaphore:
		return p.lowerSemaphore(c.addr, uint16(c.words[0]))
	case pageGuard:
		return p.restoreProtection(c)
	case droppedRseq:
		t.restoreRseq(c)
	case openFile:
		return p.closeFile(c.addr)
	case sharedMap:
		return p.unshare(c)
	case scratchMap, agentMap, arenaMap:
		return p.unmapOurs(c)
	case ignoredDispatch:
		return p.ignoreDispatchAgain()
	case ignoredTrap:
		return p.ignoreTrapAgain()
	}
	return nil
}

// replaceCode writes a breakpoint's code over the program's own, or over the code that it had before.
func (p *process) replaceCode(addr uint64, code []byte) error {
	before := make([]byte, len(code))
	if err := p.Read(addr, before); err != nil {
		return err
	}
	at, earlier := place{addr: addr}, p.journal.code(addr)
	p.journal.enter(change{kind: breakCode, place: at, before: before, after: code})
	err := p.writeRaw(addr, code)
	switch {
	case err == nil:
	case earlier != nil:
		p.journal.enter(*earlier)
	default:
		p.journal.strike(breakCode, at)
	}
	return err
}

// intact reports whether the code that we wrote is still there. The program may have unloaded or rewritten it.
func (p *process) intact(c *change) bool {
	now := make([]byte, len(c.after))
	n, _ := p.mem.ReadAt(now, int64(c.addr)) // whatever its protection has become
	return bytes.Equal(now[:n], c.after)
}

func (p *process) restoreCode(c *change) error {
	if !p.intact(c) {
		return nil
	}
	return p.writeRaw(c.addr, c.before)
}

// NoteSemaphore implements target.Journal.
func (p *process) NoteSemaphore(addr uint64, by int) {
	at := place{addr: addr}
	if c := p.journal.of(semaphore)[at]; c != nil {
		by += int(c.words[0])
	}
	if by <= 0 {
		p.journal.strike(semaphore, at)
		return
	}
	p.journal.enter(change{kind: semaphore, place: at, words: []uint64{uint64(by)}})
}

func (p *process) lowerSemaphore(addr uint64, by uint16) error {
	var count [2]byte
	if p.readRaw(addr, count[:]) != nil {
		return nil //nolint:nilerr // its library has been unloaded
	}
	n := binary.NativeEndian.Uint16(count[:])
	return p.writeRaw(addr, binary.NativeEndian.AppendUint16(nil, n-min(n, by)))
}

func (p *process) restoreProtection(c *change) error {
	t, err := p.helper()
	if err != nil {
		return err
	}
	return t.protect(c.addr, c.size, c.words[0])
}

// unmapOurs leaves the memory if no thread can make the call, because the process is ending or has confined itself since.
func (p *process) unmapOurs(c *change) error {
	t, _ := p.helper()
	if t == nil {
		return nil
	}
	err := t.unmap(c.addr, c.size)
	if errors.Is(err, errConfined) {
		return nil
	}
	return err
}
