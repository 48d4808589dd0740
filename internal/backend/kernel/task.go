package kernel

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/target"
)

// A Task is a thread of the kernel's, or the kernel's side of one of a process.
type Task struct {
	object
	Name string
	CPU  int // on which it was running, or -1

	id   int
	regs *arch.Regs
}

// ID implements target.Thread. Every idle task has id 0.
func (t *Task) ID() int { return t.id }

// Regs returns those of the task's processor, or else the few that it saved when it went to sleep.
func (t *Task) Regs() (*arch.Regs, error) {
	err := attempt(func() {
		if t.regs != nil {
			return
		} else if t.CPU >= 0 {
			t.regs = must(t.processor().Regs())
			return
		}
		frame, regs := t.k.at("inactive_task_frame", t.get("thread", "sp").value()), &arch.Regs{}
		for member, name := range map[string]string{"r15": "r15", "r14": "r14", "r13": "r13", "r12": "r12", "bx": "rbx", "bp": "rbp", "ret_addr": "pc"} {
			r, _ := arch.AMD64.Register(name)
			regs.Set(r.Number, frame.get(member).value())
		}
		regs.Set(arch.AMD64.SP, frame.get("ret_addr").Addr+8)
		t.regs = regs
	})
	return t.regs, err
}

// processor finds the note of a running task's processor. kdump leaves out those that did not answer, so the order alone may mislead.
func (t *Task) processor() *core.Thread {
	const stackSize = 16 << 10
	stack := t.get("stack").value()
	for _, cpu := range t.k.cpus {
		if regs, err := cpu.Regs(); err == nil && regs.Values[arch.AMD64.SP]-stack < stackSize {
			return cpu
		}
	}
	byQEMU := t.CPU < len(t.k.cpus) && !slices.ContainsFunc(t.k.cpus, func(c *core.Thread) bool { return c.ID() != slices.Index(t.k.cpus, c)+1 })
	if all := t.k.present(); byQEMU {
		return t.k.cpus[t.CPU]
	} else if len(all) == len(t.k.cpus) && slices.Contains(all, t.CPU) {
		return t.k.cpus[slices.Index(all, t.CPU)]
	}
	for _, cpu := range t.k.cpus {
		if cpu.ID() == t.id && t.id != 0 {
			return cpu
		}
	}
	fail("task %d was running on processor %d, whose registers are not in the dump", t.id, t.CPU)
	return nil
}

// present lists the processors. The mask of those that are online will not do, since a panic takes them out of it as it stops them.
func (k *Kernel) present() (cpus []int) {
	for cpu := range int(min(k.uint(k.address("nr_cpu_ids"), 4), 1<<13)) {
		if k.uint(k.address("__cpu_present_mask")+uint64(cpu/8), 1)>>(cpu%8)&1 != 0 {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// Threads returns the tasks, oldest process first, and then the idle tasks that were running. If their list is damaged, it warns and gives what it could read.
func (k *Kernel) Threads() []target.Thread {
	if k.tasks != nil || k.tasksErr != nil {
		return k.tasks
	}
	byAddr := map[uint64]*Task{}
	add := func(o object) *Task {
		if byAddr[o.Addr] == nil {
			t := &Task{object: o, Name: o.get("comm").text(), CPU: -1, id: int(int32(o.get("pid").value()))}
			byAddr[o.Addr], k.tasks = t, append(k.tasks, t)
		}
		return byAddr[o.Addr]
	}
	k.tasksErr = attempt(func() {
		for leader := range k.entries(k.at("task_struct", k.address("init_task")).get("tasks").Addr, "task_struct", "tasks") {
			for thread := range k.entries(leader.get("signal", "thread_head").Addr, "task_struct", "thread_node") {
				add(thread)
			}
		}
	})
	k.tasksErr = cmp.Or(k.tasksErr, attempt(func() {
		panicked := int(int32(k.uint(k.address("panic_cpu"), 4)))
		for _, cpu := range k.present() {
			queue := k.at("rq", k.address("runqueues")+k.uint(k.address("__per_cpu_offset")+8*uint64(cpu), 8))
			t := add(k.at("task_struct", queue.get("curr").value()))
			if t.CPU = cpu; cpu == panicked || k.current == nil {
				k.current = t
			}
		}
	}))
	if k.tasksErr != nil && k.tasks != nil {
		k.warn("cannot read all of the kernel's tasks: " + k.tasksErr.Error())
	}
	return k.tasks
}

// NoThreads says why there are none.
func (k *Kernel) NoThreads() error {
	return fmt.Errorf("cannot read the kernel's tasks: %w", k.tasksErr)
}

// Current returns the task that panicked, or else the one on the first processor, or nil.
func (k *Kernel) Current() target.Thread {
	if k.Threads(); k.current == nil {
		return nil
	}
	return k.current
}
