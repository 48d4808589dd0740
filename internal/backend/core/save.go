package core

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// An encoder builds the notes of a core.
type encoder struct{ objfile.Encoder }

func newEncoder(a *arch.Arch) encoder { return encoder{objfile.Encoder{Arch: a}} }

func (e *encoder) note(owner string, kind uint64, desc []byte) {
	e.Add(4, uint64(len(owner)+1), uint64(len(desc)), kind)
	for _, part := range [][]byte{[]byte(owner + "\x00"), desc} {
		e.Data = append(e.Data, part...)
		e.Put((len(e.Data)+3)&^3, 0)
	}
}

// Save writes a core of a stopped process, as the kernel would. The first thread is the one that debuggers start in.
func Save(path string, p target.Process, threads []target.Thread, mappings []target.Mapping, exe string) (err error) {
	notes, err := saveNotes(p, threads, mappings, exe)
	if err != nil {
		return err
	}
	w, count := uint64(p.Arch().ABI.Ptr), uint64(len(mappings)+1)
	headerSize, segmentSize, sectionSize := 40+3*w, 8+6*w, 16+6*w
	e := newEncoder(p.Arch())
	e.Ident(elf.ET_CORE)
	if count < objfile.ManySegments {
		e.Add(int(w), 0, headerSize, 0)
		e.Put(len(e.Data)+4, 2, headerSize, segmentSize, count, 0, 0, 0)
	} else {
		e.Add(int(w), 0, headerSize+sectionSize, headerSize)
		e.Put(len(e.Data)+4, 2, headerSize, segmentSize, objfile.ManySegments, sectionSize, 1, 0)
		e.Put(int(headerSize+12+4*w), 4, count)
		e.Put(int(headerSize+sectionSize), 0)
	}
	offset := uint64(len(e.Data)) + count*segmentSize
	e.Segment(elf.ProgHeader{Type: elf.PT_NOTE, Off: offset, Filesz: uint64(len(notes)), Align: 4})
	offset = (offset + uint64(len(notes)) + target.PageSize - 1) &^ (target.PageSize - 1)

	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		_ = os.Remove(path) // it may be the very core that is being read, or open to others. If it must stay, it is overwritten
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600) // it holds the program's secrets
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, f.Close()); err != nil {
			_ = os.Truncate(path, 0) // half a core would read as zeros
		}
	}()
	var secret []uint64
	if s, ok := p.(target.Secretive); ok {
		secret = s.Undumpable()
	}
	block := make([]byte, 1<<20)
	for _, m := range mappings {
		s := elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_R, Off: offset, Vaddr: m.Start, Memsz: m.End - m.Start, Align: target.PageSize}
		if !slices.Contains(secret, m.Start) {
			s.Filesz = worthSaving(p, m, block)
		}
		if m.Write {
			s.Flags |= elf.PF_W
		}
		if m.Exec {
			s.Flags |= elf.PF_X
		}
		for at := uint64(0); at < s.Filesz; at += uint64(len(block)) {
			part := block[:min(uint64(len(block)), s.Filesz-at)]
			if err := p.Read(m.Start+at, part); err != nil {
				return err
			}
			if err := writeSparse(f, part, int64(offset+at)); err != nil {
				return err
			}
		}
		e.Segment(s)
		offset += s.Filesz
	}
	_, err = f.WriteAt(append(e.Data, notes...), 0)
	return cmp.Or(err, f.Truncate(int64(offset)))
}

// worthSaving returns how much of the start of a mapping goes in a core. Of code and constants that are as in their file, only the header does.
func worthSaving(p target.Process, m target.Mapping, block []byte) uint64 {
	size := target.PageSize * uint64(sort.Search(int((m.End-m.Start)/target.PageSize), func(i int) bool {
		return p.Read(m.Start+uint64(i)*target.PageSize, block[:1]) != nil
	}))
	if m.Write || m.Shared || !strings.HasPrefix(m.Path, "/") || strings.HasSuffix(m.Path, " (deleted)") {
		return size
	}
	f, _, err := p.Open(m.Path, m.Start)
	if err != nil {
		return size
	}
	defer func() { _ = f.Close() }()
	for at, half := uint64(0), uint64(len(block)/2); at < size; at += half {
		ours, theirs := block[:min(half, size-at)], block[half:][:min(half, size-at)]
		n, _ := f.ReadAt(theirs, int64(m.Offset+at))
		if clear(theirs[n:]); p.Read(m.Start+at, ours) != nil || !bytes.Equal(ours, theirs) {
			return size
		}
	}
	if m.Offset == 0 {
		return min(size, target.PageSize)
	}
	return 0
}

func saveNotes(p target.Process, threads []target.Thread, mappings []target.Mapping, exe string) ([]byte, error) {
	a := p.Arch()
	auxv, err := p.Auxv()
	if err != nil || a.CoreRegisters == nil {
		return nil, cmp.Or(err, errors.New("cannot write a core of "+a.Name))
	}
	notes, word := newEncoder(a), a.ABI.Ptr
	process, vector, files := newEncoder(a), newEncoder(a), newEncoder(a)
	size := 112 + 3*word
	process.Put(size, 0)
	process.Put(size-processPid, 4, uint64(p.Pid()))
	copy(process.Data[size-processName:size-processArgs-1], filepath.Base(exe))
	copy(process.Data[size-processArgs:size-1], exe)
	notes.note("CORE", noteProcess, process.Data)

	for _, key := range slices.Backward(slices.Sorted(maps.Keys(auxv))) { // it ends with key 0
		vector.Add(word, key, auxv[key])
	}
	notes.note("CORE", noteAuxv, vector.Data)

	var paths []byte
	files.Add(word, 0, target.PageSize)
	for _, m := range mappings {
		if strings.HasPrefix(m.Path, "/") {
			files.Add(word, m.Start, m.End, m.Offset/target.PageSize)
			paths = append(append(paths, m.Path...), 0)
		}
	}
	files.Put(0, word, uint64(bytes.Count(paths, []byte{0})))
	notes.note("CORE", noteFiles, append(files.Data, paths...))
	for _, t := range threads {
		if err := notes.thread(t, target.SignalOf(threads[0])); err != nil {
			return nil, err
		}
	}
	return notes.Data, nil
}

// thread adds the notes of a thread. Each has the number of the signal that ended the process.
func (e *encoder) thread(t target.Thread, fatal *target.Siginfo) error {
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	word, status, info := e.ABI.Ptr, newEncoder(e.Arch), target.SignalOf(t)
	status.Put(statusPid(word), 4, uint64(t.ID()))
	status.Put(statusRegisters(word), 0)
	for _, n := range e.CoreRegisters {
		v, _ := regs.Get(n)
		status.Add(word, v)
	}
	if status.Add(word, 1); fatal != nil {
		status.Put(0, 4, uint64(e.OwnSignal(fatal.Number)))
		status.Put(statusSignal, 2, uint64(e.OwnSignal(fatal.Number)))
	}
	if e.note("CORE", noteStatus, status.Data); info != nil && info.Detailed {
		e.note("CORE", noteSiginfo, info.Encode(e.Arch))
	}
	if base, ok := regs.Get(e.ThreadPointer); ok && e.Arch == arch.I386 {
		gs, _ := e.Register("gs")
		const flat, usable = 0xfffff, 0x51
		descriptor := newEncoder(e.Arch)
		descriptor.Add(4, regs.Values[gs.Number]>>3, base, flat, usable)
		e.note("LINUX", note386TLS, descriptor.Data)
	}
	if wide, ok := t.(interface{ Xsave() (x86.Xsave, error) }); ok {
		if x, err := wide.Xsave(); err == nil && e.Arch == arch.I386 {
			e.note("LINUX", noteFxsave, x.Data[:x86.FxsaveSize])
			e.note("LINUX", noteXsave, x.Standard())
		} else if err == nil {
			e.note("CORE", noteFloat, x.Data[:x86.FxsaveSize])
			e.note("LINUX", noteXsave, x.Standard())
		}
	}
	return nil
}
