package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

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
	cmd.Flags().StringVarP(&o.path, "output", "o", "", "write the report to `FILE`, apart from the program's own output")
}

// open creates the file now, so that a bad path fails before a long run and not after it.
func (o *outputFlags) open() (err error) {
	if o.file = os.Stdout; o.path != "" {
		o.file, err = os.Create(o.path)
	}
	return err
}

// write writes a report, and closes the file.
func (o *outputFlags) write(report fmt.Stringer) (err error) {
	if o.json {
		encoder := json.NewEncoder(o.file)
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(report)
	} else {
		_, err = o.file.WriteString(report.String())
	}
	if o.file != os.Stdout {
		err = errors.Join(err, o.file.Close())
	}
	return err
}
