package kernel

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
)

// TestUnpack covers the methods that Debian's makedumpfile and QEMU were built without.
func TestUnpack(t *testing.T) {
	page := bytes.Repeat([]byte("sixteen bytes..."), 256)
	encoder, _ := zstd.NewWriter(nil)
	for method, packed := range map[uint32][]byte{4: snappy.Encode(nil, page), 0x20: encoder.EncodeAll(page, nil)} {
		if got, err := new(kdump).unpack(packed, method); !bytes.Equal(got, page) {
			t.Errorf("method %#x gives %d bytes: %v", method, len(got), err)
		}
		if got, err := new(kdump).unpack(packed[:len(packed)-2], method); err == nil {
			t.Errorf("method %#x gives %d bytes of a page that is cut short", method, len(got))
		}
	}
}
