//go:build linux && amd64

package ptrace

import (
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/target"
)

// A saved process is made again from a new one of our own program, which never runs an instruction of that. It is
// emptied and confined first, and only then given the saved memory, all of it anonymous.

// footholdAddress is that of an arena beside the scratch memory, where no program maps anything. It has the instruction for our system calls.
const footholdAddress = 0x2a02_0000_0000

const userSpaceEnd = 1<<47 - target.PageSize

// Restore implements target.Restorer.
func (tr *Tracer) Restore(portrait *target.Portrait, as target.Identity, fill func(func(uint64, []byte) error) error) (target.Restored, error) {
	launched, err := tr.Launch(Command{Argv: []string{"/proc/self/exe"}, Env: []string{}, Dir: "/"})
	if err != nil {
		return nil, err
	}
	p := launched.(*process)
	if err := p.restore(portrait, fill); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.guise = newGuise(portrait, as)
	p.standsIn, p.holder = as.Pid, p.threads[0]
	p.holder.pin = &pin{}
	return p, nil
}

func (p *process) restore(portrait *target.Portrait, fill func(func(uint64, []byte) error) error) error {
	t := p.threads[0]
	p.copying = copying{isClone: true, unconfined: true, unadvised: true, plain: true}
	p.toLearn = 0
	if err := t.setOptions(cloneOptions); err != nil {
		return err
	}
	p.closeFiles()
	if err := p.empty(); err != nil {
		return fmt.Errorf("cannot empty a process: %w", err)
	}
	if err := p.setLimits(portrait.StackLimit); err != nil {
		return err
	}
	if err := t.confine(footholdAddress + arenaCode); err != nil {
		return fmt.Errorf("the kernel cannot confine the replay by seccomp: %w", err)
	}
	for _, a := range portrait.Arenas {
		if err := p.mapArena(a); err != nil {
			return err
		}
	}
	if err := p.mapRegions(portrait.Regions); err != nil {
		return err
	}
	if err := fill(p.writeRaw); err != nil {
		return err
	}
	for _, r := range portrait.Regions {
		if r.Object == 0 && r.Guards == nil {
			continue
		}
		if err := p.protect(r.Mapping, r.Guards); err != nil {
			return fmt.Errorf("cannot protect the memory at %#x: %w", r.Start, err)
		}
	}
	return nil
}

// empty leaves the process nothing but a foothold.
func (p *process) empty() error {
	const end = footholdAddress + arenaSize
	if err := p.mapArena(target.Arena{Addr: footholdAddress, CodeUsed: blockSize(syscallSize)}); err != nil {
		return err
	}
	if err := p.writeRaw(footholdAddress, p.syscallCode()); err != nil {
		return err
	}
	p.syscallAt = footholdAddress
	t := p.threads[0]
	if err := t.unmap(0, footholdAddress); err != nil {
		return err
	}
	return t.unmap(end, userSpaceEnd-end)
}

// setLimits lets the stack grow as far as it could, if we may allow that, and keeps the process from leaving a core.
func (p *process) setLimits(stack uint64) error {
	var own unix.Rlimit
	if err := unix.Prlimit(p.pid, unix.RLIMIT_STACK, nil, &own); err != nil {
		return err
	}
	own.Cur = min(stack, own.Max)
	if err := unix.Prlimit(p.pid, unix.RLIMIT_STACK, &own, nil); err != nil {
		return err
	}
	return unix.Prlimit(p.pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil)
}

func (p *process) mapArena(a target.Arena) error {
	t := p.threads[0]
	if err := t.mapExactly(a.Addr, arenaCode, unix.PROT_READ|unix.PROT_EXEC, anonymous, math.MaxUint64, 0); err != nil {
		return err
	}
	if err := t.mapExactly(a.Addr+arenaCode, arenaSize-arenaCode, unix.PROT_READ|unix.PROT_WRITE, anonymous, math.MaxUint64, 0); err != nil {
		return err
	}
	p.arenas = append(p.arenas, &arena{addr: a.Addr, used: [2]uint64{a.CodeUsed, a.DataUsed}})
	return nil
}

const anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS

// mapExactly maps memory at an address that must be free.
func (t *thread) mapExactly(addr, size, protection, flags, fd, offset uint64) error {
	_, err := t.syscall(unix.SYS_MMAP, addr, size, protection, flags|unix.MAP_FIXED_NOREPLACE|unix.MAP_NORESERVE, fd, offset)
	if err != nil {
		return fmt.Errorf("cannot map %d bytes at %#x: %w", size, addr, err)
	}
	return nil
}

// mapRegions maps zeros for each. A debugger can write to a private mapping whatever its protection, so only an object's is left for later.
func (p *process) mapRegions(regions []target.Region) (err error) {
	t, objects := p.threads[0], map[int]uint64{}
	for _, r := range regions {
		access, flags, fd, offset := protection(r.Mapping), uint64(anonymous), uint64(math.MaxUint64), uint64(0)
		if r.Path == "[stack]" {
			flags |= unix.MAP_GROWSDOWN
		}
		if r.Object != 0 {
			if _, made := objects[r.Object]; !made {
				if objects[r.Object], err = t.newFile(r.ObjectSize); err != nil {
					return err
				}
			}
			access, flags, fd, offset = unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE, objects[r.Object], r.Offset
			p.plain = false
		}
		if r.Object != 0 && r.Shared {
			flags = unix.MAP_SHARED
		}
		if err := t.mapExactly(r.Start, r.End-r.Start, access, flags, fd, offset); err != nil {
			return err
		}
	}
	for _, fd := range objects {
		if _, err := t.syscall(unix.SYS_CLOSE, fd); err != nil {
			return err
		}
	}
	return nil
}

var (
	_ target.Restorer = (*Tracer)(nil)
	_ target.Restored = (*process)(nil)
)
