package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/cluster"
	"github.com/spf13/cobra"
)

// outputFlags is where a report goes, and in what form.
type outputFlags struct {
	json bool
	path string
	file *os.File
}

func (o *outputFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.json, "json", false, "report in JSON")
	cmd.Flags().StringVarP(&o.path, "output", "o", "", "write the report to `FILE`, apart from the program's own output; %r is the rank")
}

// name returns the path, with this process's rank in a parallel job, or else 0, in place of %r.
func (o *outputFlags) name() string {
	rank, _, _ := cluster.Rank(os.Getenv)
	return strings.ReplaceAll(o.path, "%r", strconv.Itoa(rank))
}

// open creates the file now, so that a bad path fails before a long run and not after it.
func (o *outputFlags) open() (err error) {
	if o.file = os.Stdout; o.path != "" {
		o.file, err = os.Create(o.name())
	}
	return err
}

// write writes a report, and closes the file.
func (o *outputFlags) write(report fmt.Stringer) (err error) {
	var text bytes.Buffer
	rank, _, ranked := cluster.Rank(os.Getenv)
	if o.json {
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		if err = encoder.Encode(report); ranked && bytes.HasPrefix(text.Bytes(), []byte(`{"`)) {
			text = *bytes.NewBuffer(fmt.Appendf(nil, `{"rank":%d,%s`, rank, text.Bytes()[1:]))
		}
	} else {
		for line := range strings.Lines(styleOf(report).on(o.file, report.String())) {
			text.WriteString(map[bool]string{true: fmt.Sprintf("[%d] ", rank)}[ranked] + line)
		}
	}
	if err == nil {
		_, err = o.file.Write(text.Bytes()) // at once, since other ranks may share the file
	}
	if o.file != os.Stdout {
		err = errors.Join(err, o.file.Close())
	}
	return err
}
