package agent

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/cqct/cqct/internal/linux/syscalls"
	"github.com/cqct/cqct/internal/target"
)

// A record has these fields, little-endian and with no padding. Its pieces are what the call has written.
const (
	recordSize   = 0 // 4 bytes, which count them all
	recordNumber = 4
	recordSum    = 8
	recordThread = 12
	recordResult = 16 // 8 bytes
	recordPieces = 24
)

// A piece is an address with this bit set, a size and the data. In version 1 of saved runs the bit is clear, and the data comes at once and fills the record.
const sizedBit, pieceSize, pieceData = 63, 8, 12

// NoCall is the Number of a record that comes when no thread was running.
const NoCall = -1

// A Record says that the running thread began a system call, and that then a call of it or of another thread ended.
type Record struct {
	Size int // in bytes

	Number int    // of the call that began
	Sum    uint32 // of its arguments and of what it sent

	Thread int // whose call ended
	Result uint64
	pieces []byte
}

// Decode returns the first of some records. Its data is not copied.
func Decode(records []byte) (Record, error) {
	if len(records) < recordPieces {
		return Record{}, errDamaged
	}
	long := func(at int) uint32 { return binary.LittleEndian.Uint32(records[at:]) }
	r := Record{Size: int(long(recordSize)), Number: int(int32(long(recordNumber))), Sum: long(recordSum), Thread: int(long(recordThread))}
	r.Result = binary.LittleEndian.Uint64(records[recordResult:])
	if r.Size < recordPieces || r.Size > len(records) {
		return Record{}, errDamaged
	}
	r.pieces = records[recordPieces:r.Size]
	for rest := r.pieces; len(rest) > 0; {
		var piece target.Bytes
		if piece, rest = cutPiece(rest); len(piece.Data) == 0 {
			return Record{}, errDamaged
		}
	}
	return r, nil
}

// Writes returns what the call has written.
func (r Record) Writes() (all []target.Bytes) {
	for rest := r.pieces; len(rest) > 0; {
		var piece target.Bytes
		piece, rest = cutPiece(rest)
		all = append(all, piece)
	}
	return all
}

// cutPiece returns the first of some pieces, which has no data if it is damaged, and the others.
func cutPiece(pieces []byte) (first target.Bytes, rest []byte) {
	if len(pieces) < pieceSize {
		return first, nil
	}
	addr := binary.LittleEndian.Uint64(pieces)
	if addr>>sizedBit == 0 {
		return target.Bytes{Base: addr, Data: pieces[pieceSize:]}, nil
	}
	if len(pieces) < pieceData {
		return first, nil
	}
	size, rest := int(binary.LittleEndian.Uint32(pieces[pieceSize:])), pieces[pieceData:]
	if size > len(rest) {
		return first, nil
	}
	return target.Bytes{Base: addr &^ (1 << sizedBit), Data: rest[:size]}, rest[size:]
}

var errDamaged = errors.New("the program has overwritten the record of its system calls")

// Sum returns the CRC-32C, with no inversions, of a call's arguments and of the first page that it would send.
func Sum(call *syscalls.Plain, args [6]uint64, m target.Memory) uint32 {
	data, _ := binary.Append(nil, binary.LittleEndian, args[:call.Args]) // its size is fixed
	sent := firstSent(call, args, m)
	more := make([]byte, min(sent.Size, pageSize))
	if m.Read(sent.Addr, more) == nil {
		data = append(data, more...)
	}
	return ^crc32.Update(^uint32(0), crc32.MakeTable(crc32.Castagnoli), data)
}

// firstSent returns the first piece of what a call sends.
func firstSent(call *syscalls.Plain, args [6]uint64, m target.Memory) target.Range {
	if call.Sends == syscalls.None {
		return target.Range{}
	}
	word := func(addr uint64) uint64 {
		var p [8]byte
		_ = m.Read(addr, p[:]) // the agent records no call whose memory is missing
		return binary.LittleEndian.Uint64(p[:])
	}
	addr, count := args[call.Sends], args[call.Sends+1]
	if call.Sending == syscalls.Message {
		addr, count = word(addr+messageVector), word(addr+messageCount)
	}
	if call.Sending != syscalls.Bytes && count != 0 {
		addr, count = word(addr), word(addr+iovecLength)
	}
	return target.Range{Addr: addr, Size: count}
}
