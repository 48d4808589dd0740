//go:build linux && amd64

package ptrace

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/target"
)

// Whatever we change in a process, and that is still so when it next runs, is entered in its journal first.
// An entry is plain data, and is all that it takes to undo the change. So detaching and cleansing a child
// need know of no feature, and a change that fails half way is undone like any other.
//
// The journal of an attached process is mirrored for the guardian, which undoes it if we die (guardian.go).
// That can be at any instruction, so an entry must be right to undo both before and after its change.

// A journal is the changes that are in force, by kind.
type journal struct {
	changes   [changeKinds]map[place]*change
	codePages map[uint64]bool // in which code has ever been changed, by number

	mirror *mirror // or nil
	pid    int
}

// A changeKind says what has been changed. Kinds are undone in this order: first what a thread's next
// instruction could depend on, and last what takes a system call.
type changeKind uint8

const (
	redirection changeKind = iota // of a system call; words are the thread's own arguments
	lentBuffer                    // addr counts a call's buffers; words are the call's end and the numbers of a target.Loan
	briefMask                     // words[0] is the mask that the thread had before it ran for us
	dispatch                      // of the thread's system calls, for the agent; words[0] is its own mask
	heldSignals                   // words[0] is the thread's own mask
	pinning                       // words are the thread's own CPUs
	debugging                     // the thread's debug registers are in use
	stepTrap                      // or a loop, at the end of an instruction that is being run
	breakCode                     // a breakpoint's trap, or its jump to a detour
	spliceJump                    // over the instructions of a target.Cover
	overlay
	agentSite   // the jump to a stub; words[0] is the end of the syscall instruction
	semaphore   // of a static probe; words[0] is by how much it is raised
	pageGuard   // words[0] is the program's own protection
	droppedRseq // words[0] is the area's signature
	openFile    // addr is a descriptor that the process has opened for us
	sharedMap   // words[0] is its size; every thread had a gs base of 0
	scratchMap
	agentMap
	arenaMap
	proxyProcess    // words are its id and its start time
	ignoredDispatch // the program ignores SIGSYS, which each dispatched call makes the kernel forget
	ignoredTrap     // likewise SIGTRAP, and each trap or step

	// These are no changes, but what the guardian must know to undo them. Only a journal that is mirrored has them.
	stopState    // after is the thread's stopNote, which only the mirror has
	functionCall // after is the thread's note from before, and before its vectors; words[0] is where it returns to, once it has begun
	programMark  // after is the random bytes that the kernel gave the program, which tell it from the next
	ownChild     // the process is cloning itself for us, by the instruction at words[0]
	knownAction  // after is the program's sigaction for signal number addr
	copySlot     // words[0] is the instruction whose copy is there
	detourCode   // after is a target.Detour, in JSON
	asideCode    // after is a target.Aside, in JSON
	handlerCode  // after is a target.Handler, in JSON
	spliceCode   // after is a target.Splice, in JSON
	agentCode    // it starts at addr
	stubCode     // after is an agent.Site, in JSON

	changeKinds
)

// A place is what a change is made to: a thread, memory, or both. Code is known by its address alone.
type place struct {
	tid        int
	addr, size uint64
}

// A change is one entry.
type change struct {
	kind changeKind
	place
	before, after []byte // of code
	words         []uint64
}

// enter records a change that is about to be made, in place of any of its kind at that place.
func (j *journal) enter(c change) {
	if j.changes[c.kind] == nil {
		j.changes[c.kind] = map[place]*change{}
	}
	j.changes[c.kind][c.place] = &c
	j.noteCode(&c)
	if j.mirror != nil {
		j.mirror.add(j.pid, entered, &c)
		j.mirror.commit()
	}
}

// inform enters what only the guardian needs.
func (j *journal) inform(c change) {
	if j.mirror != nil {
		j.enter(c)
	}
}

// describe informs the guardian of the layout of some code of ours.
func (j *journal) describe(kind changeKind, addr uint64, layout any) {
	if j.mirror != nil {
		text, _ := json.Marshal(layout) // it is plain data
		j.enter(change{kind: kind, place: place{addr: addr}, after: text})
	}
}

func (j *journal) noteCode(c *change) {
	if c.kind != breakCode && c.kind != agentSite && c.kind != spliceJump {
		return
	}
	if j.codePages == nil {
		j.codePages = map[uint64]bool{}
	}
	j.codePages[c.addr/target.PageSize], j.codePages[(c.addr+uint64(len(c.after)))/target.PageSize] = true, true
}

// strike forgets a change that was not made after all, or has been undone.
// The guardian learns of that along with the next entry or note, which comes before any thread runs.
func (j *journal) strike(kind changeKind, at place) {
	mirrored := j.mirror != nil && (kind == stopState || j.changes[kind][at] != nil)
	delete(j.changes[kind], at)
	if mirrored {
		j.mirror.add(j.pid, struck, &change{kind: kind, place: at})
	}
}

// code returns the change that a breakpoint has made, or nil.
func (j *journal) code(addr uint64) *change { return j.changes[breakCode][place{addr: addr}] }

// hasCodeNear reports whether a breakpoint or a site may have changed any of a range.
func (j *journal) hasCodeNear(addr, size uint64) bool {
	for page := addr / target.PageSize; page <= (addr+size)/target.PageSize; page++ {
		if j.codePages[page] {
			return true
		}
	}
	return false
}

// ofThread returns the change of some kind that has been made to a thread alone, or nil.
func (j *journal) ofThread(kind changeKind, tid int) *change { return j.changes[kind][place{tid: tid}] }

// of returns the changes of one kind, for reading.
func (j *journal) of(kind changeKind) map[place]*change { return j.changes[kind] }

// list returns the changes of one kind, in a fixed order.
func (j *journal) list(kind changeKind) []*change {
	if len(j.changes[kind]) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Values(j.changes[kind]), func(a, b *change) int {
		return cmp.Or(cmp.Compare(a.tid, b.tid), cmp.Compare(a.addr, b.addr), cmp.Compare(a.size, b.size))
	})
}

// inherited returns the changes that a fork by one thread passes on to a child.
func (j *journal) inherited(parent, child int) (passed journal) {
	for _, kind := range []changeKind{breakCode, spliceJump, overlay, agentSite, semaphore, pageGuard, droppedRseq, sharedMap, arenaMap, ignoredTrap, knownAction, copySlot, detourCode, asideCode} {
		for _, c := range j.changes[kind] {
			own := *c
			own.before, own.words = slices.Clone(c.before), slices.Clone(c.words)
			if c.tid == parent {
				own.tid = child
			} else if c.tid != 0 {
				continue
			}
			passed.enter(own)
		}
	}
	return passed
}

// forgetThread strikes the changes to a thread that has ended, or has become another program.
func (j *journal) forgetThread(tid int) {
	for _, kind := range []changeKind{redirection, briefMask, dispatch, heldSignals, debugging, stopState, functionCall} {
		j.strike(kind, place{tid: tid})
	}
	for _, kind := range []changeKind{droppedRseq, lentBuffer} {
		for at := range j.changes[kind] {
			if at.tid == tid {
				j.strike(kind, at)
			}
		}
	}
}

// strikeAllBut forgets the changes to a program that has been replaced.
func (j *journal) strikeAllBut(kept ...changeKind) {
	for kind := range changeKinds {
		if slices.Contains(kept, kind) {
			continue
		}
		for at := range j.changes[kind] {
			j.strike(kind, at)
		}
	}
}
