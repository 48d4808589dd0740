package cli

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/suggest"
)

// formatEndings are the endings that promise a format other than plain text. Any other, such as .log or .1, promises nothing.
var formatEndings = strings.Fields(`.svg .svgz .png .jpg .jpeg .gif .webp .bmp .pdf .ps .eps .dot .gv .html .htm .xml .csv .tsv .yaml .yml .toml
	.sarif .xls .xlsx .docx .parquet .sqlite .gz .tgz .bz2 .xz .zst .zip .tar .pb .pprof .folded .collapsed .speedscope .cpuprofile .callgrind .jfr .pcap`)

// ending returns that of the report's file, in lower case.
func (o *outputFlags) ending() string { return strings.ToLower(filepath.Ext(o.path)) }

// heedEnding chooses JSON if the file's name asks for it, and refuses a name that promises some other format.
func (o *outputFlags) heedEnding() error {
	switch ending := o.ending(); {
	case o.anyEnding:
	case ending == ".json" || ending == ".jsonl" || ending == ".ndjson":
		o.json = true
	case slices.Contains(formatEndings, ending):
		return suggest.Text(o.noSuchFormat(), "end the name in .txt for text, or .json for JSON")
	}
	return nil
}

func (o *outputFlags) noSuchFormat() error {
	return fmt.Errorf("cannot write %s: this report has no %s format", o.path, o.ending())
}
