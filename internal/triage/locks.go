package triage

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/whatis"
)

// A wait is a thread that sleeps until another does something.
type wait struct {
	thread    target.Thread
	lock      uint64 // the address of what it waits for; 0 in pthread_join
	what      string // "mutex `a`"
	ownerID   int
	owner     target.Thread // nil if there is none of that id
	mayWake   bool          // the wait has a time limit, or the owner may be in another process
	anonymous bool          // the lock is held, but does not say by whom
	evidence  string
}

// In glibc's pthread_mutex_t the owner is the third int on every ABI.
const mutexOwner = 8

func (c *Case) integer(addr uint64) int {
	v, _ := target.Load(c.Target, c.Target.Program.Model().Bases[ctype.Int], addr) // what cannot be read has no owner
	return int(int32(v))
}

func hasTypedef(t *ctype.Type, names ...string) bool {
	for ; t != nil && t.Kind == ctype.Typedef; t = t.Sub {
		if slices.Contains(names, t.Name) {
			return true
		}
	}
	return false
}

func isLock(t *ctype.Type) bool {
	name := t.Resolve().Name
	return hasTypedef(t, "pthread_mutex_t", "pthread_rwlock_t", "mtx_t") || strings.HasPrefix(name, "std::") && strings.HasSuffix(name, "mutex")
}

// lockName names a lock by a global, or by how a thread's own frames reach it.
func (c *Case) lockName(addr uint64, frames []*control.Frame) string {
	if name := c.Atlas.Global(addr, isLock); name != "" {
		return "`" + name + "`"
	}
	direct := ""
	for _, f := range frames[:min(len(frames), innerCalls)] {
		if f.Module == nil || isSystem(f) || inHeader(f) || inRuntime(f) {
			continue
		}
		for _, s := range append(whatis.Variables(f), pointees(f)...) {
			switch name := strings.Replace(whatis.Within(s.Name, s.Object, addr, isLock), "->.", "->", 1); {
			case strings.HasSuffix(name, "->"): // a pointer to the lock says little, unless there is nothing else
				direct = fmt.Sprintf("`*%s` (%#x)", strings.TrimSuffix(name, "->"), addr)
			case name != "":
				return fmt.Sprintf("`%s` (%#x)", name, addr)
			}
		}
	}
	return cmp.Or(direct, fmt.Sprintf("at %#x", addr))
}

// pointees returns what the references and pointers of a frame and of its line point at, under names such as "p->".
func pointees(f *control.Frame) (all []*target.Symbol) {
	for _, s := range whatis.Variables(f) {
		if t := s.Type.Strip(); t.Reference {
			to, _ := target.Load(s.In(f), t, s.Addr) // what cannot be read holds no lock
			all = append(all, &target.Symbol{Name: s.Name, Object: target.Object{Type: t.Sub, Addr: to}})
		}
	}
	for _, s := range pointers(append(sourceSuspects(f), evaluate(f, variables(f))...)) {
		if s.known {
			all = append(all, &target.Symbol{Name: s.text + "->", Object: target.Object{Type: s.typ.Sub, Addr: s.value}})
		}
	}
	return all
}

// waitOf returns what a thread waits for, or nil.
func (c *Case) waitOf(thread target.Thread, byID map[int]target.Thread) *wait {
	a, frames, call := c.Target.Program.Arch, c.Atlas.Stack(thread), c.futexOf(thread, byID)
	if call == nil {
		return nil
	}
	addr, operation, expected := call.addr, call.operation, call.expected
	w, inherits := &wait{thread: thread, lock: addr, mayWake: call.timed}, operation == futexLockPI || operation == futexLockPI2
	switch owner := c.integer(addr + mutexOwner); {
	case !inherits && (operation != futexWait && operation != futexWaitBitset || c.integer(addr) != expected):
		return nil // it is about to wake
	case c.musl():
		return c.muslWait(w, frames, byID)
	case !call.private && !inherits && c.describedAt(addr, byID) != 0: // the kernel wakes it there when that thread ends
		w.lock, w.ownerID = 0, c.describedAt(addr, byID)
	case inRust(frames, "lock_contended"):
		w.what, w.anonymous = "mutex "+c.lockName(addr, frames), true
		w.evidence = fmt.Sprintf("it sleeps in futex on %#x, and Rust's locks record no owner", addr)
		return w
	case inRust(frames, "read_contended", "write_contended"):
		if inRust(frames, "write_contended") { // writers sleep on its second word
			w.lock -= 4
		}
		w.what, w.anonymous = "read-write lock "+c.lockName(w.lock, frames), true
		w.evidence = fmt.Sprintf("it sleeps in futex on %#x, and Rust's locks record no owner", addr)
		return w
	case inside(frames, "pthread_rwlock_"):
		const phase, writers = 8, 12 // the two futexes of a pthread_rwlock_t
		const readerShift = 3        // of the count in its first word
		writer := uint64(map[int]int{8: 24, 4: 28}[a.ABI.Ptr])
		if w.lock -= phase; byID[c.integer(addr-writers+writer)] != nil || w.lock%uint64(a.ABI.Ptr) != 0 {
			w.lock = addr - writers
		}
		w.what, w.ownerID = "read-write lock "+c.lockName(w.lock, frames), c.integer(w.lock+writer)
		w.mayWake = w.mayWake || !call.private && byID[w.ownerID] == nil
		w.anonymous = w.ownerID == 0 && c.integer(w.lock)>>readerShift > 0
	case inside(frames, "pthread_mutex_", "mtx_lock"), byID[owner] != nil && (inherits || expected == 2 || expected < 0):
		const shared, robust = 128, 16
		kind := c.integer(addr + 8 + uint64(a.ABI.Ptr))
		w.what, w.ownerID = "mutex "+c.lockName(addr, frames), owner
		w.mayWake = w.mayWake || kind&(shared|robust) != 0 && byID[owner] == nil
	case byID[expected] != nil && !call.private && (inside(frames, "pthread_join", "pthread_clockjoin") || expected > 16):
		w.lock, w.ownerID = 0, expected
	default:
		return nil
	}
	w.owner = byID[w.ownerID]
	w.evidence = fmt.Sprintf("it sleeps in futex on %#x, and the lock's owner field holds %d", addr, w.ownerID)
	return w
}

// describedAt returns the id of the thread in whose struct pthread an address lies, or 0.
// pthread_join sleeps there: on the thread's id, or since glibc 2.43 on a state.
func (c *Case) describedAt(addr uint64, byID map[int]target.Thread) int {
	const size = 1024 // for each four bytes of a word, the struct has at least this: above the thread pointer on x86 and below it elsewhere
	a := c.Target.Program.Arch
	for id, thread := range byID {
		regs, err := thread.Regs()
		if err != nil || a.ThreadPointer < 0 {
			continue
		}
		pointer, known := regs.Get(a.ThreadPointer)
		if known && (a.Link == 0 && addr-pointer < size*uint64(a.ABI.Ptr)/4 || a.Link != 0 && pointer-addr < size+size/2) {
			return id
		}
	}
	return 0
}

// inRust reports whether one of the innermost frames is a function of Rust's library that has one of the names.
func inRust(frames []*control.Frame, names ...string) bool {
	return slices.ContainsFunc(frames[:min(len(frames), 8)], func(f *control.Frame) bool { return slices.Contains(names, ownName(f)) && inRuntime(f) })
}

func (w *wait) String() string {
	switch {
	case w.lock == 0:
		return fmt.Sprintf("thread %d waits for thread %d to end", w.thread.ID(), w.owner.ID())
	case w.owner == w.thread:
		return fmt.Sprintf("thread %d waits for %s, which it holds itself", w.thread.ID(), w.what)
	case w.owner != nil:
		return fmt.Sprintf("thread %d waits for %s, which thread %d holds", w.thread.ID(), w.what, w.owner.ID())
	case w.ownerID > 0:
		return fmt.Sprintf("thread %d waits for %s, held by thread %d, which is not in this process (it has exited, or a fork left it behind)", w.thread.ID(), w.what, w.ownerID)
	}
	return fmt.Sprintf("thread %d waits for %s, whose holders are not recorded", w.thread.ID(), w.what)
}

// examineLocks notes who holds and who awaits each lock. It returns the threads of a deadlock, if there is one.
func (c *Case) examineLocks(threads []target.Thread) (stuck []target.Thread) {
	byID, waits := map[int]target.Thread{}, map[target.Thread]*wait{}
	for _, thread := range threads {
		byID[c.Target.OwnID(thread)] = thread
	}
	for _, thread := range threads {
		waits[thread] = c.waitOf(thread, byID)
	}
	c.foreignLocks(threads, byID, waits)
	var story []string
	for _, thread := range threads {
		cycle := deadlock(waits, thread)
		if cycle == nil || slices.Contains(stuck, cycle[0].thread) {
			continue
		}
		var steps []string
		for _, w := range cycle {
			stuck, steps = append(stuck, w.thread), append(steps, w.String())
		}
		story = append(story, strings.Join(steps, "; "))
		evidence := "each is asleep with no time limit, and only the next could wake it"
		if len(cycle) == 1 {
			evidence = "it is asleep with no time limit, and no thread that could unlock it is left"
		}
		c.Note("deadlock", cycle[0].owner != nil, "deadlock: "+story[len(story)-1], evidence)
	}
	// Readers are not recorded, so a cycle through one shows only once no thread is left to run.
	if stuck == nil && !slices.ContainsFunc(threads, func(t target.Thread) bool { return waits[t] == nil || waits[t].mayWake }) {
		var steps []string
		for _, thread := range threads {
			stuck, steps = append(stuck, thread), append(steps, waits[thread].String())
		}
		story = []string{strings.Join(steps, "; ")}
		c.Note("deadlock", true, "deadlock: "+story[0], "every thread is asleep with no time limit, so none is left to unlock")
	}
	if stuck == nil {
		c.suspectCycle(threads, waits)
	}
	if stuck != nil && (c.Cause == None || c.Cause == Abort && c.abortMessage() == "") {
		c.Cause, c.Summary = Deadlock, story[0]
		c.focus(c.Atlas.Stack(stuck[0]))
	}
	awaited := map[uint64]bool{}
	for _, thread := range threads {
		if w := waits[thread]; w != nil && w.lock != 0 {
			where := ""
			if f := own(c.Atlas.Stack(thread)); f != nil {
				where = "in " + at(f) + ", "
			}
			awaited[w.lock] = true
			c.Note("wait", true, w.String(), where+w.evidence)
		}
	}
	c.heldLocks(byID, awaited)
	return stuck
}

// deadlock follows the waits from a thread, and returns those that can never end: a cycle, or one for a thread that has gone.
func deadlock(waits map[target.Thread]*wait, thread target.Thread) (chain []*wait) {
	for w := waits[thread]; w != nil && !w.mayWake; w = waits[w.owner] {
		if i := slices.Index(chain, w); i >= 0 {
			return chain[i:]
		}
		if chain = append(chain, w); w.owner == nil && w.ownerID > 0 {
			return chain[len(chain)-1:]
		}
	}
	return nil
}

// suspectCycle notes waits that are a deadlock if a lock whose holders are not recorded is held by one of the waiters.
func (c *Case) suspectCycle(threads []target.Thread, waits map[target.Thread]*wait) {
	var first *wait // for such a lock
	for _, thread := range threads {
		var steps []string
		w := waits[thread]
		// To wait for a thread's end is what a healthy main thread does.
		for ; w != nil && w.lock != 0 && !w.mayWake && w.owner != nil && len(steps) < len(threads); w = waits[w.owner] {
			steps = append(steps, w.String())
		}
		var text string
		switch {
		case w == nil || w.mayWake || !w.anonymous:
			continue
		case steps != nil:
			text = fmt.Sprintf("thread %d holds %s: %s; %s", thread.ID(), w.what, strings.Join(steps, "; "), w)
		case first != nil && first.lock != w.lock:
			text = fmt.Sprintf("each holds the other's lock: %s; %s", first, w)
		default:
			first = w
			continue
		}
		c.Note("deadlock", false, "a deadlock, if "+text, "the holder may instead be one of the threads that can still run")
		if c.info == nil {
			c.Summary = fmt.Sprintf("%s has not crashed, but thread %d may be in a deadlock", c.Target.Name(), thread.ID())
		}
		return
	}
}

// heldLocks notes the executable's global mutexes that are locked, and that no one waits for.
func (c *Case) heldLocks(byID map[int]target.Thread, awaited map[uint64]bool) {
	c.globalLocks(func(addr uint64, id int) {
		if byID[id] != nil && !awaited[addr] {
			c.Note("hold", true, fmt.Sprintf("thread %d holds mutex %s, and no thread waits for it", byID[id].ID(), c.lockName(addr, nil)),
				fmt.Sprint("it is locked, and its owner field holds ", id))
		}
	})
}

// globalLocks calls found for each of the executable's global mutexes that is locked by one of the threads.
func (c *Case) globalLocks(found func(addr uint64, owner int)) {
	ids := map[int]bool{}
	for _, thread := range c.Target.Process.Threads() {
		ids[c.Target.OwnID(thread)] = true
	}
	const limit = 16 << 20
	exe, big := c.Target.Program.Modules()[0], c.Target.Program.Arch.ABI.Big
	for _, p := range exe.File.Progs {
		if p.Type != elf.PT_LOAD || p.Flags&elf.PF_W == 0 || c.musl() {
			continue
		}
		start := (p.Vaddr + exe.Bias) &^ 3
		data := make([]byte, min(p.Memsz+4, limit))
		for len(data) > 0 && c.Target.Read(start, data) != nil {
			data = data[:len(data)-min(len(data), max(target.PageSize, len(data)/8))]
		}
		for i := 0; i+mutexOwner+4 <= len(data); i += 4 {
			if ctype.Uint(data[i:i+4], big) == 0 {
				continue
			}
			addr, id := start+uint64(i), int(ctype.Uint(data[i+mutexOwner:i+mutexOwner+4], big))
			if !ids[id] {
				continue
			}
			if s, _ := c.Target.Program.LookAddr(addr); s != nil {
				if _, t, rest := whatis.Member(s.Type, int64(addr-s.Addr), isLock); isLock(t) && rest == 0 {
					found(addr, id)
				}
			}
		}
	}
}

// defines reports whether some module has a symbol.
func (c *Case) defines(names ...string) bool {
	return slices.ContainsFunc(c.Target.Program.Modules(), func(m *debuginfo.Module) bool {
		return m.File != nil && m.File.Absent == nil && slices.ContainsFunc(names, func(name string) bool { return m.File.Named(name) != nil })
	})
}

// foreignLocks owns up to waits that cannot be explained, in locks or a C library that are not known.
func (c *Case) foreignLocks(threads []target.Thread, byID map[int]target.Thread, waits map[target.Thread]*wait) {
	if c.defines("gnu_get_libc_version", "__libc_setup_tls") || c.musl() {
		// Any other lock or channel sleeps by the bare system call.
		for _, thread := range threads {
			if call := c.futexOf(thread, byID); call == nil || call.timed {
				return
			}
		}
		if slices.ContainsFunc(threads, func(t target.Thread) bool { return waits[t] == nil && inside(c.Atlas.Stack(t)[:1], "syscall") }) {
			c.Note("wait", false, "there may be a deadlock that cannot be seen", "every thread is asleep in futex with no time limit, and not all in locks that are known")
		}
		return
	} else if c.Cause != None {
		return
	}
	waiting := slices.DeleteFunc(slices.Clone(threads), func(t target.Thread) bool { return c.futexOf(t, byID) == nil })
	if len(waiting) > 0 {
		c.Note("wait", false, "there may be a deadlock that cannot be seen", "futex has "+count(len(waiting), "thread")+" asleep, but only the locks of glibc and musl are known")
	}
}
