package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/cluster"
	"github.com/cqct/cqct/internal/replay/saved"
	"github.com/cqct/cqct/internal/whole"
)

// outputFlags is where a report goes, and in what form.
type outputFlags struct {
	json bool
	path string
	file *os.File

	// anyEnding is set where the command sees to the file's ending itself, or a script decides what the file holds.
	anyEnding bool

	// aside is set where stdout belongs to a program that we launch. A text report then goes to stderr.
	aside bool
}

func (o *outputFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.json, "json", false, "report in JSON")
	cmd.Flags().StringVarP(&o.path, "output", "o", "", "write the report to `FILE`, apart from the program's own output; %r is the rank")
}

// name returns the path, with this process's rank in a parallel job, or else 0, in place of %r.
func (o *outputFlags) name() string { return withRank(o.path) }

func withRank(path string) string {
	rank, _, _ := cluster.Rank(os.Getenv)
	return strings.ReplaceAll(path, "%r", strconv.Itoa(rank))
}

// open creates the file now, so that a bad path fails before a long run and not after it.
func (o *outputFlags) open() (err error) {
	if err := o.heedEnding(); err != nil {
		return err
	}
	switch {
	case o.path == "" && o.aside && !o.json:
		o.file = os.Stderr
	case o.path == "":
		o.file = os.Stdout
	case saved.Exists(o.name()): // record's -o is easily carried over
		return fmt.Errorf("%s is a saved run, and -o would replace it with the report; give the report another name", o.name())
	case o.shared():
		o.file, err = cluster.OpenShared(o.path)
	default:
		o.file, err = os.OpenFile(o.name(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o666)
	}
	return err
}

// shared reports whether other ranks write to the same file.
func (o *outputFlags) shared() bool {
	_, size, ranked := cluster.Rank(os.Getenv)
	return ranked && size != 1 && !strings.Contains(o.path, "%r")
}

// write writes a report, and closes the file.
func (o *outputFlags) write(report fmt.Stringer) (err error) {
	var text bytes.Buffer
	rank, _, ranked := cluster.Rank(os.Getenv)
	switch {
	case o.json:
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		if err = encoder.Encode(report); ranked && bytes.HasPrefix(text.Bytes(), []byte(`{"`)) {
			text = *bytes.NewBuffer(fmt.Appendf(nil, `{"rank":%d,%s`, rank, text.Bytes()[1:]))
		}
	case ranked: // no colour: Open MPI gives a rank a terminal even when the job's output is a file
		for line := range strings.Lines(report.String()) {
			fmt.Fprintf(&text, "[%d] %s", rank, line)
		}
	default:
		text.WriteString(styleOf(report).on(o.file, report.String()))
	}
	if err != nil {
		return err
	}
	return o.put(text.Bytes())
}

// put writes data at once, since other ranks may share the file, and closes that.
func (o *outputFlags) put(data []byte) error {
	if o.path != "" && !o.shared() {
		return whole.Write(o.file, data)
	}
	_, err := o.file.Write(data)
	if o.path != "" {
		err = errors.Join(err, o.file.Close())
	}
	return err
}

// render puts what a function writes.
func (o *outputFlags) render(write func(io.Writer) error) error {
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return err
	}
	return o.put(data.Bytes())
}
