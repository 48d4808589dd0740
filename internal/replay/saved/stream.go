package saved

import (
	"encoding/binary"
	"io"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
)

// A stream packs and writes parts on a goroutine of its own, so that the program need not wait for that.
type stream struct {
	parts  chan pending
	done   chan struct{}
	failed atomic.Pointer[error]
	size   atomic.Int64
}

type pending struct {
	header  partHeader
	payload []byte
}

func newStream(to io.Writer) *stream {
	const backlog = 16
	s := &stream{parts: make(chan pending, backlog), done: make(chan struct{})}
	go s.drain(to)
	return s
}

// put takes the payload over.
func (s *stream) put(h partHeader, payload []byte) { s.parts <- pending{h, payload} }

func (s *stream) drain(to io.Writer) {
	defer close(s.done)
	packer, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false)) // the options are valid
	s.write(to, withSum(binary.LittleEndian.AppendUint32([]byte(magic), Version)))
	buffer := make([]byte, partHeaderSize)
	for p := range s.parts {
		if s.err() != nil {
			continue
		}
		buffer = packer.EncodeAll(p.payload, buffer[:partHeaderSize])
		if len(buffer)-partHeaderSize >= len(p.payload) {
			buffer = append(buffer[:partHeaderSize], p.payload...)
		}
		stored := buffer[partHeaderSize:]
		p.header.Stored, p.header.Plain, p.header.PayloadSum = uint32(len(stored)), uint32(len(p.payload)), sum(stored)
		copy(buffer, p.header.encode())
		s.write(to, buffer)
	}
}

func (s *stream) write(to io.Writer, data []byte) {
	n, err := to.Write(data)
	s.size.Add(int64(n))
	if err != nil {
		s.failed.Store(&err)
	}
}

// err returns that of the first write to have failed so far. Nothing is written after it.
func (s *stream) err() error {
	if err := s.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// close waits until all has been written.
func (s *stream) close() error {
	close(s.parts)
	<-s.done
	return s.err()
}
