package gdbremote

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/target"
)

// maxFetch bounds a file that is fetched from the stub.
const maxFetch = 4 << 30

// fetch copies up to limit bytes of a file from the stub's machine.
func (p *Process) fetch(path string, to io.Writer, limit int64) error {
	if p.isUserMode() || p.isMachine() || p.isGone() {
		return errors.New("the stub gives no files")
	}
	reply, err := p.Ask("vFile:open:%x,0,0", path)
	fd, ok := strings.CutPrefix(reply, "F")
	if err != nil || !ok || strings.HasPrefix(fd, "-") {
		return cmp.Or(err, errors.New("the stub cannot open it"))
	}
	defer func() { _, _ = p.Ask("vFile:close:%s", fd) }() // it was only read
	for at := int64(0); at < limit; {
		reply, err := p.Ask("vFile:pread:%s,%x,%x", fd, min(int64(p.chunk), limit-at), at)
		count, data, _ := strings.Cut(reply, ";")
		if err != nil || !strings.HasPrefix(count, "F") || strings.HasPrefix(count, "F-") {
			return cmp.Or(err, errors.New("the stub cannot read it"))
		}
		n, err := to.Write(rsp.Unescape(data))
		if at += int64(n); n == 0 || err != nil {
			return err
		}
	}
	return nil
}

func (p *Process) readFile(path string) ([]byte, error) {
	var text bytes.Buffer
	err := p.fetch(path, &text, 16<<20)
	return text.Bytes(), err
}

// Sysroot returns where the libraries of a program of another instruction set are: as the user has said, or where Debian puts them.
func Sysroot(a *arch.Arch, given string) string {
	if _, err := os.Stat("/usr/" + a.Triple + "/lib"); given == "" && err == nil && a.Link != 0 {
		return "/usr/" + a.Triple
	}
	return given
}

// Open implements target.Process. It takes a file of this machine if that starts as the
// stub's does, headers and build ID included, and otherwise fetches it.
func (p *Process) Open(path string, _ uint64) (*os.File, string, error) {
	if path == "" {
		if path = p.executable(); path == "" {
			return nil, "", errors.New("the stub does not say what it runs; name the executable with --exe")
		}
	}
	var start bytes.Buffer
	fetchErr := p.fetch(path, &start, target.PageSize)
	missing := &objfile.NotFound{What: path}
	for _, name := range slices.Compact([]string{filepath.Join(Sysroot(p.Arch(), p.opts.Sysroot), path), path}) {
		f, err := os.Open(name)
		if err == nil {
			ours := make([]byte, start.Len())
			header, notELF := elf.NewFile(f)
			if _, _ = f.ReadAt(ours, 0); notELF == nil && header.Machine == p.Arch().Machine && bytes.Equal(ours, start.Bytes()) {
				return f, name, nil
			}
			name, _ = name+" (it is another file)", f.Close()
		}
		missing.Tried = append(missing.Tried, name)
	}
	if fetchErr != nil {
		return nil, path, fmt.Errorf("%w; --sysroot and --exe say where files are", missing)
	}
	f, err := os.CreateTemp("", "cqct-remote")
	if err != nil {
		return nil, path, err
	}
	err = errors.Join(os.Remove(f.Name()), p.fetch(path, f, maxFetch+1))
	if size, _ := f.Seek(0, io.SeekCurrent); size > maxFetch {
		err = fmt.Errorf("cannot fetch %s: it has more than %d GiB; --sysroot and --exe say where a copy is", path, maxFetch>>30)
	}
	if err != nil {
		return nil, path, errors.Join(err, f.Close())
	}
	return f, path, nil
}

func (p *Process) executable() string {
	if p.opts.Exe != "" || p.isMachine() {
		return p.opts.Exe
	}
	if p.has("qXfer:exec-file:read") {
		if name, err := p.Transfer("exec-file", fmt.Sprintf("%x", p.pid)); err == nil {
			return string(name)
		}
	}
	name, _ := target.CString(p, p.auxv[arch.AtExecName], 4096) // if it has none, there is no name
	if p.qemu != 0 && len(name) > 0 && name[0] != '/' {
		dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", p.qemu))
		return filepath.Join(dir, string(name))
	}
	return string(name)
}

// Mappings implements target.Mapper.
func (p *Process) Mappings() ([]target.Mapping, error) {
	if p.mappings != nil || p.isGone() {
		return p.mappings, p.gone
	}
	text, err := p.readFile(fmt.Sprintf("/proc/%d/maps", p.pid))
	if p.qemu != 0 {
		text, err = os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.qemu))
	}
	if err != nil {
		return nil, fmt.Errorf("the stub cannot list the target's memory: %w", errors.ErrUnsupported)
	}
	all := slices.DeleteFunc(target.ParseMaps(string(text)), func(m target.Mapping) bool { return !m.Read })
	if p.qemu != 0 {
		all = p.guestMappings(all)
	}
	p.mappings = all
	return all, nil
}

// guestMappings picks the guest's mappings out of qemu-user's own. They lie at a constant distance,
// and lack the right to execute, as the guest's code is only read.
func (p *Process) guestMappings(host []target.Mapping) (all []target.Mapping) {
	exe, _ := os.Stat(p.executable())
	i := slices.IndexFunc(host, func(m target.Mapping) bool {
		info, err := os.Stat(m.Path)
		return err == nil && os.SameFile(exe, info)
	})
	if i < 0 {
		return nil
	}
	base, probe := host[i].Start-p.auxv[arch.AtHeaders]&^(target.PageSize-1), make([]byte, 1)
	for _, m := range host {
		if m.Start, m.End = m.Start-base, m.End-base; m.Exec || m.End < m.Start || p.Read(m.Start, probe) != nil {
			continue
		}
		if m.Exec = isCode(m); p.auxv[arch.AtRandom]-m.Start < m.End-m.Start {
			m.Path = "[stack]"
		}
		all = append(all, m)
	}
	return all
}

// isCode reports whether a mapping is of the code of an ELF file.
func isCode(m target.Mapping) bool {
	if m.Write || !strings.HasPrefix(m.Path, "/") {
		return false
	}
	f, err := elf.Open(m.Path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	return slices.ContainsFunc(f.Progs, func(s *elf.Prog) bool {
		return s.Type == elf.PT_LOAD && s.Flags&elf.PF_X != 0 && s.Off < m.Offset+m.End-m.Start && m.Offset < s.Off+s.Filesz
	})
}
