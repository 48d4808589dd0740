//go:build linux && amd64

package ptrace

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/target"
)

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// status returns a field of /proc/PID/status, or "".
func status(pid int, key string) string { return target.StatusField(statusText(pid), key) }

func zombie(pid int) bool { return strings.HasPrefix(status(pid, "State"), "Z") }

func statusText(pid int) string {
	text, _ := os.ReadFile(procPath(pid, "status"))
	return string(text)
}

// The numbers that proc(5) gives to some fields of /proc/PID/stat.
const statState, statParent, statFaults, statStartTime, statExitCode = 3, 4, 10, 22, 52

// statText returns a field of a thread's stat, or "".
func statText(tid, number int) string {
	text, _ := os.ReadFile(procPath(tid, "task/"+strconv.Itoa(tid)+"/stat")) // one that has gone has none
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if number-statState >= len(fields) {
		return ""
	}
	return fields[number-statState]
}

func statField(tid, number int) uint64 {
	n, _ := strconv.ParseUint(statText(tid, number), 10, 64) // one that has gone has none
	return n
}

// stateOf returns the letter for a thread's state, which is X if it has gone.
func stateOf(tid int) string { return cmp.Or(statText(tid, statState), "X") }

func inState(tid int, letters string) bool { return strings.Contains(letters, stateOf(tid)) }

// whereabouts returns the system call, the stack pointer and the pc of a thread that is not running, whoever traces it.
func whereabouts(tid int) (call int, sp, pc uint64) {
	text, _ := os.ReadFile(procPath(tid, "syscall")) // one that has gone has none
	if fields := strings.Fields(string(text)); len(fields) > 2 {
		call, _ = strconv.Atoi(fields[0]) // the kernel has written them
		sp, _ = strconv.ParseUint(fields[len(fields)-2], 0, 64)
		pc, _ = strconv.ParseUint(fields[len(fields)-1], 0, 64)
	}
	return call, sp, pc
}

// writeMemory writes to a tracee that is not yet a process of ours.
func writeMemory(pid int, addr uint64, data []byte) error {
	mem, err := os.OpenFile(procPath(pid, "mem"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = mem.WriteAt(data, int64(addr))
	return errors.Join(err, mem.Close())
}

// tracedBy returns the processes whose first threads have some tracer.
func tracedBy(tracer int) (pids []int) {
	entries, _ := os.ReadDir("/proc") // without it there is no tracing
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil && status(pid, "TracerPid") == strconv.Itoa(tracer) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// member returns the id of a live thread. If the leader has exited, its own files in /proc are empty.
func (p *process) member() int {
	if len(p.threads) > 0 {
		return p.threads[0].tid
	}
	return p.pid
}

// load opens the address space, which is new after an exec.
func (p *process) load() (err error) {
	p.closeMemory()
	if p.mem, err = os.OpenFile(procPath(p.member(), "mem"), os.O_RDWR, 0); err != nil {
		return err
	}
	exe, err := os.Open(procPath(p.member(), "exe"))
	if err != nil {
		return err
	}
	var ident [elf.EI_CLASS + 1]byte
	_, err = exe.ReadAt(ident[:], 0)
	p.arch = archOf(elf.Class(ident[elf.EI_CLASS]))
	if p.journal.mirror != nil {
		p.journal.enter(change{kind: programMark, after: p.randomBytes()})
	}
	return errors.Join(err, exe.Close())
}

// randomBytes returns those of AT_RANDOM, which are new at each exec.
func (p *process) randomBytes() []byte {
	const atRandom = 25
	auxv, _ := p.Auxv() // one that has gone has none
	random := make([]byte, 16)
	_ = p.readRaw(auxv[atRandom], random)
	return random
}

func (p *process) closeMemory() {
	if p.mem != nil {
		_ = p.mem.Close() // nothing is buffered
		p.mem = nil
	}
}

// Auxv implements target.Process.
func (p *process) Auxv() (map[uint64]uint64, error) {
	if p.guise != nil {
		return p.guise.auxv, nil
	}
	data, err := os.ReadFile(procPath(p.member(), "auxv"))
	return target.ParseAuxv(data, p.arch), err
}

// Mappings implements target.Mapper.
func (p *process) Mappings() ([]target.Mapping, error) {
	all, err := p.regions()
	return slices.DeleteFunc(all, func(m target.Mapping) bool { return !m.Read || p.ours(m.Start) }), err
}

// Regions implements target.Recorder.
func (p *process) Regions() ([]target.Mapping, error) {
	all, err := p.regions()
	for i := range all {
		p.hideGuard(&all[i])
	}
	return slices.DeleteFunc(all, func(m target.Mapping) bool { return p.ours(m.Start) }), err
}

// regions lists every mapping, readable or not.
func (p *process) regions() ([]target.Mapping, error) {
	if p.gone != nil {
		return nil, p.gone
	}
	text, err := os.ReadFile(procPath(p.member(), "maps"))
	if p.guise != nil {
		return p.guise.label(target.ParseMaps(string(text))), err
	}
	return target.ParseMaps(string(text)), err
}

// Open implements target.Process. It goes through /proc, which reaches files
// that have been replaced since, and those in another mount namespace.
func (p *process) Open(path string, addr uint64) (*os.File, string, error) {
	const deleted = " (deleted)"
	if p.guise != nil {
		return p.guise.Open(path, addr)
	}
	if path == "" {
		name, _ := os.Readlink(procPath(p.member(), "exe"))
		f, err := os.Open(procPath(p.member(), "exe"))
		return f, strings.TrimSuffix(name, deleted), err
	}
	var err error
	holds := func(m target.Mapping) bool { return addr >= m.Start && addr < m.End }
	if !slices.ContainsFunc(p.mapped, holds) {
		p.mapped, err = p.regions()
	}
	all, i := p.mapped, slices.IndexFunc(p.mapped, holds)
	if i >= 0 && p.isClone && (all[i].Path == "" || all[i].Path == ownFile) { // a replay maps copies of files
		from := "cwd/"
		if filepath.IsAbs(path) {
			from = "root"
		}
		f, err := os.Open(procPath(p.member(), from+path))
		return f, path, err
	}
	if i < 0 || !strings.HasPrefix(all[i].Path, "/") {
		return nil, path, cmp.Or(err, fmt.Errorf("%s is not mapped from a file", path))
	}
	name, replaced := strings.CutSuffix(all[i].Path, deleted)
	f, err := os.Open(procPath(p.member(), fmt.Sprintf("map_files/%x-%x", all[i].Start, all[i].End)))
	if err != nil && replaced {
		return nil, name, fmt.Errorf("%s was replaced after it was loaded, and only root can open the old one", name)
	}
	if err != nil {
		f, err = os.Open(procPath(p.member(), "root"+name))
	}
	return f, name, err
}
