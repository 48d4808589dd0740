package kernel

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/anchore/go-lzo"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/core"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

const kdumpMagic = "KDUMP   "

// A kdump is the ram of makedumpfile's compressed format: a header, a sub-header, a bitmap of the pages
// that existed, one of those that were kept, a descriptor for each of the latter, and then their bytes.
type kdump struct {
	*core.File
	kept        []byte
	descriptors uint64   // where they start
	ranks       []uint64 // for each block of the bitmap, the pages kept before it, as far as has been needed
	zlib        io.ReadCloser
	zstd        *zstd.Decoder
}

const descriptorSize, rankBlock = 24, 512

// openKdump also returns the dump's notes, as an ELF dump would have them, and its VMCOREINFO.
func openKdump(f *core.File) (ram, *core.ELF, []byte, error) {
	const block = target.PageSize
	if len(f.Data) < 2*block {
		return nil, nil, nil, fmt.Errorf("%s is truncated: not even its headers are whole", f.Path)
	}
	word := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(f.Data[at:])) }
	long := func(at int) uint64 { return binary.LittleEndian.Uint64(f.Data[block+at:]) }
	version, machine, bitmaps, size := word(8), objfile.CString(f.Data, 12+4*65), block*(1+word(432)), block*word(436)
	switch {
	case machine != "x86_64" && machine != "" || word(428) != block:
		return nil, nil, nil, fmt.Errorf("%s is the dump of a machine of type %q, and only x86-64 is read", f.Path, machine)
	case version < 4:
		return nil, nil, nil, fmt.Errorf("%s has version %d of makedumpfile's format, and the oldest that is read is 4", f.Path, version)
	case word(block+12) != 0:
		return nil, nil, nil, fmt.Errorf("%s is one part of a split dump; join them with makedumpfile --reassemble", f.Path)
	}
	d := &kdump{File: f, kept: f.Part(bitmaps+size/2, size/2), descriptors: bitmaps + size, ranks: []uint64{0}}
	layout := &core.ELF{File: f, Arch: arch.AMD64, Order: binary.LittleEndian, Size: d.descriptors}
	layout.Notes = objfile.ParseNotes(f.Part(long(48), long(56)), layout.Order)
	return d, layout, f.Part(long(32), long(40)), nil
}

func ones(bitmap []byte) (n uint64) {
	for _, b := range bitmap {
		n += uint64(bits.OnesCount8(b))
	}
	return n
}

func (d *kdump) frames(yield func(uint64) bool) {
	for frame := uint64(0); frame < 8*uint64(len(d.kept)) && (d.kept[frame/8]>>(frame%8)&1 == 0 || yield(frame)); {
		frame++
	}
}

func (d *kdump) page(frame uint64) ([]byte, string) {
	at := frame / 8
	if d.descriptors > uint64(len(d.Data)) {
		return nil, truncated
	} else if at >= uint64(len(d.kept)) || d.kept[at]>>(frame%8)&1 == 0 {
		return nil, "its page was left out of the dump"
	}
	for n := len(d.ranks); uint64(n) <= at/rankBlock; n++ {
		d.ranks = append(d.ranks, d.ranks[n-1]+ones(d.kept[(n-1)*rankBlock:n*rankBlock]))
	}
	rank := d.ranks[at/rankBlock] + ones(d.kept[at-at%rankBlock:at]) + uint64(bits.OnesCount8(d.kept[at]&(1<<(frame%8)-1)))
	descriptor := d.Part(d.descriptors+rank*descriptorSize, descriptorSize)
	if len(descriptor) < descriptorSize {
		return nil, truncated
	}
	size := uint64(binary.LittleEndian.Uint32(descriptor[8:]))
	packed := d.Part(binary.LittleEndian.Uint64(descriptor), size)
	if size == 0 || uint64(len(packed)) < size {
		return nil, truncated
	}
	page, err := d.unpack(packed, binary.LittleEndian.Uint32(descriptor[12:]))
	if err != nil || len(page) != target.PageSize {
		return nil, "its page is damaged in the dump"
	}
	return page, ""
}

func (d *kdump) unpack(packed []byte, method uint32) (page []byte, err error) {
	const byZlib, byLZO, bySnappy, byZstd = 1, 2, 4, 0x20
	if method == 0 {
		return packed, nil
	}
	switch page = make([]byte, target.PageSize); method {
	case byZlib:
		if d.zlib == nil {
			d.zlib, err = zlib.NewReader(bytes.NewReader(packed))
		} else {
			err = d.zlib.(zlib.Resetter).Reset(bytes.NewReader(packed), nil)
		}
		if err != nil {
			return nil, err
		}
		_, err = io.ReadFull(d.zlib, page)
		return page, cmp.Or(err, objfile.ReadEnd(d.zlib))
	case byLZO:
		n, err := lzo.Decompress(packed, page)
		return page[:n], err
	case bySnappy:
		if n, err := snappy.DecodedLen(packed); n != len(page) {
			return nil, err
		}
		return snappy.Decode(page, packed)
	case byZstd:
		if d.zstd == nil {
			d.zstd, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)) // the options are valid
		}
		return d.zstd.DecodeAll(packed, page[:0])
	}
	return nil, errors.ErrUnsupported
}
