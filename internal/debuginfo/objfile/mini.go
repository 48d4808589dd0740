package objfile

import (
	"bytes"
	"io"

	"github.com/ulikunitz/xz"
)

// maxMini bounds the inflated size of .gnu_debugdata.
const maxMini = 1 << 28

// miniSymbols returns the symbols that Fedora, Android and others pack into
// .gnu_debugdata of a stripped file. A damaged section is as good as none.
func (f *File) miniSymbols() []Symbol {
	packed, _ := f.Contents(".gnu_debugdata")
	if packed == nil {
		return nil
	}
	r, err := xz.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil
	}
	data, err := io.ReadAll(io.LimitReader(r, maxMini))
	if err != nil {
		return nil
	}
	mini, err := New(data, f.Path)
	if err != nil || mini.Has(".gnu_debugdata") {
		return nil
	}
	return mini.Symbols()
}
