package core

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
	"github.com/cqct/cqct/internal/whole"
)

// A span is a range of addresses at which part of a file was mapped.
type span struct {
	*source
	start, end, offset uint64
}

// A source is a file that the process had mapped. A core leaves out what such a file has, so it must be the very same one.
type source struct {
	path    string // as the process knew it
	deleted bool
	base    uint64 // where its start was mapped, or 0

	searched bool
	data     []byte
	file     *objfile.File // if it is an ELF file; only an outline if it is lost
	err      error
}

func (c *Core) source(path string) *source {
	if c.sources[path] == nil {
		name, deleted := strings.CutSuffix(path, " (deleted)")
		c.sources[path] = &source{path: name, deleted: deleted}
	}
	return c.sources[path]
}

func (c *Core) addSpan(path string, start, end, offset uint64) {
	s := c.source(path)
	if offset == 0 && s.base == 0 {
		s.base = start
	}
	i := sort.Search(len(c.spans), func(i int) bool { return c.spans[i].start > start })
	c.spans = slices.Insert(c.spans, i, span{s, start, end, offset})
}

func (c *Core) spanAt(addr uint64) *span {
	if i := sort.Search(len(c.spans), func(i int) bool { return c.spans[i].start > addr }); i > 0 && addr < c.spans[i-1].end {
		return &c.spans[i-1]
	}
	return nil
}

// outline returns what the core has of the start of an ELF file, or nil.
func (c *Core) outline(s *source, why error) *objfile.File {
	if start, _ := c.dumped(s.base); s.base != 0 && bytes.HasPrefix(start, []byte(elf.ELFMAG)) {
		return objfile.Outline(start[:min(len(start), target.PageSize)], s.path, why)
	}
	return nil
}

func (c *Core) candidates(s *source) (paths []string) {
	if s == c.exe && c.opts.Exe != "" {
		return []string{c.opts.Exe}
	}
	if paths = []string{filepath.Join(c.opts.Finder.Sysroot, s.path), s.path}; c.outline(s, nil) == nil && s != c.exe {
		return paths[:1] // nothing would tell a namesake from the real one
	}
	for _, dir := range slices.Concat([]string{c.opts.Finder.Sysroot, filepath.Dir(c.elf.Path), "."}, c.opts.Finder.Dirs) {
		paths = append(paths, filepath.Join(dir, filepath.Base(s.path)))
	}
	return paths
}

// search finds a source's file, once, and warns if it is lost.
func (c *Core) search(s *source) {
	if s.searched {
		return
	}
	s.searched = true
	missing, paths := &objfile.NotFound{What: s.path}, c.candidates(s)
	for i, path := range paths {
		if slices.Contains(paths[:i], path) {
			continue
		}
		err := c.try(s, path)
		if err == nil {
			return
		} else if !errors.Is(err, fs.ErrNotExist) {
			path, missing.What = path+" ("+err.Error()+")", "the "+s.path+" that the process had"
		}
		missing.Tried = append(missing.Tried, path)
	}
	s.err = missing
	if s.file = c.outline(s, missing); s == c.exe {
		c.opts.Warn(missing.Error() + "; name it with --exe")
	} else if s.file != nil || !c.listed {
		c.opts.Warn(missing.Error() + "; --sysroot says where libraries are")
	}
}

// try takes the file at path for s, unless it is another.
func (c *Core) try(s *source, path string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, errors.New("it is not a file"))
	}
	data, err := objfile.MapPath(path)
	if s == c.exe && whole.Packed(data) {
		data, err = whole.Unpack(data, whole.MaxInput)
	}
	if err != nil {
		return err
	}
	f, notELF := objfile.New(data, path)
	want, newer := c.outline(s, nil), info.ModTime().After(c.elf.Modified)
	switch {
	case want == nil && s != c.exe && c.listed && s.deleted:
		return errors.New("it had been deleted")
	case want == nil && newer && notELF != nil:
		return errors.New("it has changed since the core was written")
	case want == nil && s != c.exe && notELF != nil:
	case notELF != nil:
		return notELF
	case f.Arch.Machine != c.Arch().Machine || f.Class != c.Arch().Class:
		return fmt.Errorf("it is for %s", f.Arch.Name)
	case want != nil && want.BuildID() != nil:
		if !bytes.Equal(want.BuildID(), f.BuildID()) {
			return errors.New("its build ID differs: it was rebuilt")
		}
	case want != nil && !slices.EqualFunc(want.Progs, f.Progs, func(a, b *elf.Prog) bool { return a.ProgHeader == b.ProgHeader }):
		return errors.New("its headers differ: it was rebuilt")
	case newer:
		c.opts.Warn(path + " is newer than the core, and there is no build ID to show that it is the same")
	}
	s.data, s.file = data, f
	return nil //nolint:nilerr // a file of data need not be ELF
}

// fromFile returns the bytes of a mapped file from an address on, or else why there are none.
func (c *Core) fromFile(s *span, addr uint64) (data []byte, reason string) {
	c.search(s.source)
	size, offset := uint64(len(s.data)), s.offset+addr-s.start
	switch last := (size + target.PageSize - 1) &^ (target.PageSize - 1); {
	case s.err != nil:
		return nil, "it is not in the core, and " + s.err.Error()
	case offset >= last:
		return nil, "it lies past the end of " + s.path
	case offset >= size:
		return zeroPage[:last-offset], ""
	}
	return s.data[offset:][:min(size-offset, s.end-addr)], ""
}

// flags returns the permissions with which an ELF file asks to be mapped at addr, or 0.
func (c *Core) flags(s *span, addr uint64) (flags elf.ProgFlag) {
	if f := cmp.Or(s.file, c.outline(s.source, nil)); f != nil {
		offset := s.offset + addr - s.start
		for _, p := range f.Progs {
			if p.Type == elf.PT_LOAD && offset >= p.Off&^(target.PageSize-1) && offset < p.Off+p.Filesz {
				flags |= p.Flags
			}
		}
	}
	return flags
}

// constant reports whether the process would have had what the file has at addr.
func (c *Core) constant(s *span, addr uint64) bool {
	c.search(s.source)
	flags := c.flags(s, addr)
	return flags != 0 && flags&elf.PF_W == 0
}

// variable reports whether addr is among the variables of a loaded ELF file, of which that has only the first values.
func (c *Core) variable(s *span, addr uint64) bool {
	if c.search(s.source); s.file == nil {
		return false
	}
	segment, _ := c.segment(addr)
	low, _ := s.file.Extent()
	linked := addr - s.base + low&^(target.PageSize-1)
	return (segment == nil || segment.Flags&elf.PF_W != 0) && slices.ContainsFunc(s.file.Progs, func(p *elf.Prog) bool {
		// A file that is mapped whole, as data, has other offsets at these addresses.
		return p.Type == elf.PT_LOAD && p.Flags&elf.PF_W != 0 && linked-p.Vaddr < p.Filesz && linked-p.Vaddr == s.offset+addr-s.start-p.Off
	})
}

// findExecutable takes the file that holds the entry point. Without a list of files it goes by the name that was run.
func (c *Core) findExecutable() {
	if s := c.spanAt(c.auxv[arch.AtEntry]); s != nil {
		c.exe = s.source
		return
	}
	name, _ := target.CString(c, c.auxv[arch.AtExecName], 4096)
	command, _, _ := strings.Cut(c.command, " ")
	c.exe = c.source(cmp.Or(string(name), command, c.opts.Exe, "the executable"))
	if c.auxv[arch.AtHeaders] != 0 {
		c.exe.base = c.auxv[arch.AtHeaders] &^ (target.PageSize - 1)
	} else if i := slices.IndexFunc(c.elf.Segments, func(p elf.ProgHeader) bool { return c.outline(&source{base: p.Vaddr}, nil) != nil }); i >= 0 {
		// gcore writes its notes last, so truncation takes them first. The executable is the lowest file.
		c.exe.base = c.elf.Segments[i].Vaddr
		f := c.outline(c.exe, nil)
		low, _ := f.Extent()
		c.auxv[arch.AtEntry] = f.Entry + c.exe.base - low
	}
}

// Image returns the ELF file that is mapped at addr and moved by bias, or with no path the executable.
// Of one that cannot be found it returns an outline, having warned.
func (c *Core) Image(path string, addr, bias uint64) (*objfile.File, error) {
	s, mapped := c.exe, c.spanAt(addr)
	if path != "" && mapped != nil {
		s = mapped.source
	} else if path != "" {
		s = c.source(path)
		s.base = cmp.Or(s.base, bias)
	}
	fresh := !s.searched
	if c.search(s); s.file == nil {
		return objfile.Outline(nil, s.path, cmp.Or(s.err, fmt.Errorf("%s is not an ELF file", s.path))), nil
	}
	if path == "" {
		bias = c.auxv[arch.AtEntry] - s.file.Entry
	}
	for _, p := range s.file.Progs {
		if p.Type == elf.PT_LOAD && fresh && !c.listed {
			slack := p.Vaddr % target.PageSize
			c.addSpan(s.path, bias+p.Vaddr-slack, bias+p.Vaddr+p.Filesz, p.Off-slack)
		}
	}
	return s.file, nil
}

// Images returns where each file that has code starts. It serves when the dynamic linker's own list is lost.
func (c *Core) Images() (starts []uint64) {
	for _, s := range c.spans {
		if segment, _ := c.segment(s.start); s.base != 0 && segment != nil && segment.Flags&elf.PF_X != 0 && !slices.Contains(starts, s.base) {
			starts = append(starts, s.base)
		}
	}
	return starts
}

// Open implements target.Process.
func (c *Core) Open(path string, addr uint64) (*os.File, string, error) {
	image, _ := c.Image(path, addr, 0)
	if image.Absent != nil {
		return nil, image.Path, image.Absent
	}
	f, err := os.Open(image.Path)
	return f, image.Path, err
}
